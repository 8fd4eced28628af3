"""The training loop: drawing each batch, computing its loss, and updating the weights."""
