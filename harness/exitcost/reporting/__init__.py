"""Turns results into the sentences, tables and plots that the terminal and the report share."""
