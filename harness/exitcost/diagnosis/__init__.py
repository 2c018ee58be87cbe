"""Finding why a run failed under Gramine, and the repair that may mend its manifest."""
