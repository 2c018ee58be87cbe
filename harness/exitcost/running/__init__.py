"""Running a workload in each mode, checking its output and timing it."""
