"""Shows what `exitcost profile` found, as tables, JSON and flame graphs."""
