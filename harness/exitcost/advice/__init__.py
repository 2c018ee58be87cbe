"""Tells the user what to change, from the breakdown of a row's cost."""
