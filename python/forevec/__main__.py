"""The `forevec` command."""

import os
import sys

from . import _core


def main() -> int:
    return _core.run_program([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
