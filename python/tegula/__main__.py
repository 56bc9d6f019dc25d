"""`python -m tegula` is the `tegula` command."""

import sys

from tegula.cli import main

if __name__ == "__main__":
    sys.exit(main())
