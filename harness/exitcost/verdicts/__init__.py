"""Deciding whether a target is met, and whether a change is a regression."""
