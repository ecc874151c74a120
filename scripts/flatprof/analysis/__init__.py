"""Checks, comparison and selection, written once for all formats."""
