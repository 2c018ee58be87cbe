"""A derived manifest made fit to ship, and the folder that builds it with Gramine's tools alone."""
