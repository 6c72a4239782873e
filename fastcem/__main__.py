"""`python -m fastcem` is `fastcem`."""

import sys

from fastcem.cli import main

if __name__ == "__main__":
    sys.exit(main())
