"""Helpers that know nothing of SGX: text, sizes, files and processes."""
