"""Writes the report that `exitcost report` makes from stored results."""
