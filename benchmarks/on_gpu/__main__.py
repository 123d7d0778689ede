import signal
import sys

from .command import main

# Leave as Ctrl-C does, which stops the workers and writes the report.
signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
