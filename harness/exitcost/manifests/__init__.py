"""This package turns a traced program into a manifest, and a manifest into a signed enclave."""
