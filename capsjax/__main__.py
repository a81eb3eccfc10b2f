"""`python -m capsjax` is the `capsjax` command."""

import sys

from capsjax.cli import main

if __name__ == "__main__":
    sys.exit(main())
