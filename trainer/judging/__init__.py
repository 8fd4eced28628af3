"""The judging stage: it measures a trained network's accuracy, and looks for signs that it should not be trusted."""
