"""Fixed sets of experiments: the published studies, calibration and the hardware check."""
