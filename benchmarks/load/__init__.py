"""The server under load, beside plain FastAPI and LitServe."""
