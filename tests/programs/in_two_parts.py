"""The train command for 3 steps, and then for as many as its arguments say."""

import sys

from capsjax.cli import main

sys.exit(main([*sys.argv[1:], "--config.num_steps=3"]) or main(sys.argv[1:]))
