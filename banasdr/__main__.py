import sys

from banasdr.cli import main

sys.exit(main())
