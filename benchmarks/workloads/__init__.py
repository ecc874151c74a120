"""Each module generates seeded input and has `run(folder, scale, with_baseline)`."""
