"""`tkgdist tune` as a Ray job:

    ray job submit --working-dir . -- python jobs/tune.py DATA --space jobs/spaces/ranges.yaml
"""

import sys

from tkgdist.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["tune", *sys.argv[1:]]))
