"""Where inf or NaN began: `why` and `faults`."""
