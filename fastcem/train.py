"""`python -m fastcem.train` is `fastcem train`."""

import sys

from fastcem.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
