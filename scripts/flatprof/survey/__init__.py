"""Writing a config for files that already exist: `flatprof init --from`."""
