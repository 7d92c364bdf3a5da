"""For spark-submit. Takes the arguments of `recspark split`."""

import sys

from recspark.cli import main

main(["split", *sys.argv[1:]])
