"""ByteMLPerf (now xpu-perf) micro-benchmark reports."""
