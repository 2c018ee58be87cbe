"""Starting one command, watching it until it ends, and keeping what it printed."""
