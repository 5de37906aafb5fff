"""`python -m fake_tensor`."""

import sys

from ._command.main import main

sys.exit(main())
