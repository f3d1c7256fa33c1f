"""`python -m srcad`."""

import sys

from srcad.cli import main

sys.exit(main())
