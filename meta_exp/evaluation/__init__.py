"""What turns scores into conclusions: baselines, calibration, intervals, verdicts and selection."""
