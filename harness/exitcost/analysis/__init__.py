"""Turns stored runs into rows, breakdowns and predictions. Nothing here runs a program."""
