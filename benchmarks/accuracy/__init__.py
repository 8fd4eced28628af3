"""Accuracy: on ten sets beside frozen networks (`suite`), on MNIST (`tasks`), and in the paper's tables."""
