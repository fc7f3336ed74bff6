"""Equivalent forms of the trained networks that run faster on a CPU."""
