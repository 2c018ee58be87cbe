"""What this machine has: Gramine, hyperfine, SGX and the rest."""
