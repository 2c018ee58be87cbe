"""Running a plan on another machine."""
