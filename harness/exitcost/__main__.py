"""`python -m exitcost`."""

from exitcost.cli import main

main()
