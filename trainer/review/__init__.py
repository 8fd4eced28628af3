"""Working with a finished run: predicting, auditing its labels, explaining its answers, and labelling more images."""
