"""Trains a network: python train.py --config=configs/mnist.py [--config.KEY=VALUE ...]"""

import sys

from capsjax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
