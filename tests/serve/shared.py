"""`kcnn serve MODEL --workers 2`, with the process that a GPU would have, on the CPU."""

import logging
import sys

from kcnn.serve.settings import Limits, Listening, Settings, by_stem
from kcnn.serve.supervisor import Supervisor

if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    settings = Settings(by_stem(sys.argv[1:2]), "cpu", 1, 1, None, Limits())
    Supervisor(settings, Listening(port=int(sys.argv[-1])), ["cpu"] * 2, shared=True).run()
