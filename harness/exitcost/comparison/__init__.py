"""Comparing what a run produced with what the native runs did."""

from exitcost.comparison.expectation import STDERR, STDOUT, Expectation, Output, OutputCheck

__all__ = ["STDERR", "STDOUT", "Expectation", "Output", "OutputCheck"]
