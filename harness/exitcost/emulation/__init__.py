"""Building, configuring and reading the C emulator."""
