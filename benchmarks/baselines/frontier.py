"""Merges tables row by row and hashes the result, which is all the legacy script does to them."""

import csv
import hashlib
import sys
from pathlib import Path

*inputs, output = map(Path, sys.argv[1:])
header, rows = None, []
for path in inputs:
    with path.open(newline="") as stream:
        reader = csv.DictReader(stream)
        if header not in (None, reader.fieldnames):
            sys.exit(f"{path}: the header differs")
        header = reader.fieldnames
        rows.extend(reader)
with output.open("w", newline="") as stream:
    writer = csv.DictWriter(stream, header, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
with output.open("rb") as stream:
    print(hashlib.file_digest(stream, "sha256").hexdigest())
