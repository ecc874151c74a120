import sys

from flatprof.cli import main
from flatprof.startup import do_without_pandas


def run() -> None:
    do_without_pandas()
    sys.exit(main())


if __name__ == "__main__":
    run()
