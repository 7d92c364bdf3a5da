"""For spark-submit. Takes the arguments of `recspark recall`."""

import sys

from recspark.cli import main

main(["recall", *sys.argv[1:]])
