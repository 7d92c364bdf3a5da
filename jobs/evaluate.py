"""For spark-submit. Takes the arguments of `recspark evaluate`."""

import sys

from recspark.cli import main

main(["evaluate", *sys.argv[1:]])
