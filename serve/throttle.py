"""Slow down clients that ignore `Retry-After`. Refusing them at full speed would leave no time to serve anyone."""

import asyncio
from time import monotonic

IMMEDIATE_PER_SECOND = 100
DELAY_SECONDS = 0.5


class RefusalThrottle:
    """A rate limit on 503 replies. Delaying a refusal also delays the client's retry."""

    def __init__(self) -> None:
        self._second_began, self._count = 0.0, 0

    async def wait(self) -> None:
        """Return at once for the first `IMMEDIATE_PER_SECOND` refusals of a second, and after a delay for the rest."""
        if (now := monotonic()) - self._second_began >= 1:
            self._second_began, self._count = now, 0
        self._count += 1
        if self._count > IMMEDIATE_PER_SECOND:
            await asyncio.sleep(DELAY_SECONDS)
