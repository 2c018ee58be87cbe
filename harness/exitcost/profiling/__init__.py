"""Taking profiles: which stage, file and function causes the cost."""
