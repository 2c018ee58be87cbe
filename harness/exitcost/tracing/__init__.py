"""What a program needs and does, learnt from one native run."""
