"""Choosing a few variants that come near the best one on every problem."""
