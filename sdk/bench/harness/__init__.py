"""Starts the stores, the submitters and the workers, sizes the work, and prints the table."""
