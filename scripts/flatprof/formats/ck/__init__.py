"""Composable Kernel's ckProfiler: its command line, its output and its sweep files."""
