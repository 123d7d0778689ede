"""``python -m legacy_compat``, which is the ``nnfront`` command."""

import sys

from ._cli import main

if __name__ == "__main__":
    sys.exit(main())
