"""The DVC project: its settings, its stages, and the commands that start one and experiment in it."""
