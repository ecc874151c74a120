"""The measurements table, which every format lands in."""
