"""From a traced program, or the user's own manifest, to a signed enclave."""
