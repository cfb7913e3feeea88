"""How Python values become JSON and come back, guided by their annotations."""
