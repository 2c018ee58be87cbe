"""This package learns what a program needs and does from one native run under strace."""
