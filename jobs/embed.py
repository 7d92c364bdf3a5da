"""For spark-submit. Takes the arguments of `recspark embed`."""

import sys

from recspark.cli import main

main(["embed", *sys.argv[1:]])
