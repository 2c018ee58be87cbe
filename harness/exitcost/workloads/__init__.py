"""What to run: workload files, commands, and the folders they run in."""
