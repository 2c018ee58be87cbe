"""Checks a production folder before a release, on copies of it and with throwaway keys."""
