"""One module or folder per profiler, listed in `registry`."""
