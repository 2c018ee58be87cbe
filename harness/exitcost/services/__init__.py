"""Running a server under the load of its client."""
