"""Finding out what this machine has and how it behaves: Gramine, SGX, a timer and a compiler."""
