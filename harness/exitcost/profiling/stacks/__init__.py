"""Reading call stacks from the emulator, perf and strace, and naming their frames."""
