"""Estimates a run under Gramine from a native trace."""
