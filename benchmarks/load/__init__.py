"""Benchmarks of the server under load: against plain FastAPI and LitServe, and without each hand-made part."""
