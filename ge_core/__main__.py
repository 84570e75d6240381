"""python -m ge_core"""

import sys

from ge_core.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
