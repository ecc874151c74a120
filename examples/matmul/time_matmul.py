"""Times a NumPy matrix product on the CPU, and prints one row of format `table`."""

import argparse
import statistics
import timeit

import numpy as np

REPEATS = 15

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, required=True)
parser.add_argument("--dtype", required=True)
arguments = parser.parse_args()

matrix = np.random.default_rng(0).random((arguments.size,) * 2).astype(arguments.dtype)
warm_up, *seconds = timeit.repeat(lambda: matrix @ matrix, number=1, repeat=REPEATS + 1)
micros = [value * 1e6 for value in seconds]
row = {
    "op": "matmul",
    "dtype": arguments.dtype,
    "method": "wall_clock",
    "time_us": statistics.median(micros),
    "count": REPEATS,
    "mean_us": statistics.mean(micros),
    "min_us": min(micros),
    "max_us": max(micros),
    "std_us": statistics.stdev(micros),
}
print(",".join(row))
print(",".join(map(str, row.values())))
