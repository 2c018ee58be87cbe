"""The container images of benchmarks/images.py."""
