"""Set up logging in a process that the supervisor starts."""

import logging

from kcnn.errors import PrintableFormatter


def start_log(process: str) -> None:
    """Log to standard error, with the time and the name `process` on each line."""
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter(f"%(asctime)s {process}: %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("kcnn").setLevel(logging.INFO)
