"""Faults on the SDKs' real workers, with a figure and a target for each."""
