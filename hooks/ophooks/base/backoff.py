"""How long to wait before trying again: a wait that doubles, and a limit on the rate."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """A wait that doubles with each failure in a row. Its user keeps the last wait."""

    first: float
    longest: float

    def after(self, last: float) -> float:
        """Return the seconds to wait now. `last` is the wait before, or 0 after a success."""
        return min(2 * last or self.first, self.longest)


class TokenBucket:
    """Grants a few uses in a row, and then one for each `seconds_per_token`. It has no lock."""

    BURST = 5

    def __init__(self, seconds_per_token: float) -> None:
        self._seconds_per_token = seconds_per_token
        self._full_at = -math.inf

    def take(self, now: float, tokens: int = 1) -> float:
        """Take tokens and return 0, or take none and return the seconds until there is one.

        One token is enough for a use of any size, and later uses wait for the rest.
        """
        # The half keeps the rounding of floats from costing the last token of a burst.
        wait = self._full_at - (self.BURST - 0.5) * self._seconds_per_token - now
        if wait > 0:
            return wait
        self._full_at = max(now, self._full_at) + tokens * self._seconds_per_token
        return 0
