"""`python -m cfdetect`."""

import sys

from cfdetect.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
