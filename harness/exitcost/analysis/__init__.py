"""Pure functions from stored runs to rows, breakdowns and advice."""
