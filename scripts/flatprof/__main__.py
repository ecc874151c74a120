import sys

from flatprof.cli import main

sys.exit(main())
