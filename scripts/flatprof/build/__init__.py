"""The steps from input files to a profile, usable without Snakemake."""
