"""Container images: finding one, unpacking it, and making it the root that a program runs in."""
