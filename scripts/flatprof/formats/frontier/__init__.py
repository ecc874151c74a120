"""Operator profiles of the Frontier and Vidur serving simulators."""
