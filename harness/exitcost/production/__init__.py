"""This package makes a derived manifest fit to ship, in a folder that needs only Gramine."""
