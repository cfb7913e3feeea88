"""Real servers and workers, for the suite and the drill. It imports nothing of any SDK."""
