"""`python -m ranvier` is the `ranvier` command."""

import sys

from ranvier._cli import main

sys.exit(main())
