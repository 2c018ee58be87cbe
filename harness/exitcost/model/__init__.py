"""Turns counts and a machine's prices into the seconds that an enclave costs."""
