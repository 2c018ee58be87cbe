"""The stored runs, and Gramine's own statistics logs."""
