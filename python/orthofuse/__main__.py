"""Run the command line as ``python -m orthofuse``."""

import sys

from orthofuse.cli import main

if __name__ == "__main__":
    sys.exit(main())
