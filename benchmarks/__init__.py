"""The measurements that the docs quote. Run one as `.venv/bin/python -m benchmarks.NAME`."""
