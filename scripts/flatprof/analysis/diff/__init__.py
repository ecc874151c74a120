"""Comparing two profiles key by key, with regard to their noise."""

from flatprof.analysis.diff.comparing import compare
from flatprof.analysis.diff.result import Comparison

__all__ = ["Comparison", "compare"]
