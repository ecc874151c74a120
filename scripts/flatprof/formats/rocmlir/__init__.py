"""rocMLIR: tuning data, perf configs, problem strings and live validation."""
