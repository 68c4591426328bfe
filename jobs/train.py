"""`tkgdist train` as a Ray job:

    ray job submit --working-dir . -- python jobs/train.py DATA --config jobs/configs/quick.yaml
"""

import sys

from tkgdist.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
