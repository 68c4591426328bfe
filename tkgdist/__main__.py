import sys

from tkgdist.cli.main import main

sys.exit(main())
