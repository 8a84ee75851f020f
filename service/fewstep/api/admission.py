"""Bounds the work and the memory that the server holds at once."""

import math
import time
from collections.abc import Callable, Sized

from fewstep.errors import ApiError
from fewstep.settings import Settings

LONG_REQUESTS = 4  # that an engine takes at once, however long they are
SMALL, RESERVE = 1 / 1024, 1 / 8  # shares of the memory: a small request's, and what only those may use
FORECAST_SECONDS = 0.1  # for which one forecast answers all refusals
ROUNDING = 1e-9


class Place:
    """What one request holds, from its first byte to its reply's last."""

    __slots__ = ("charge", "size")

    def __init__(self) -> None:
        self.size = 0  # bytes
        self.charge = 0.0  # seconds of an engine, as far as they count


class Admission:
    def __init__(self, settings: Settings, engines: Sized) -> None:
        self._settings = settings
        self._engines = engines
        self._queued: dict[Place, Callable[[], float]] = {}  # each with the seconds that it still needs
        self._charge, self._size = 0.0, 0
        self._forecast: list[tuple[float, float, int]] = []  # each place's seconds left, charge and size
        self._forecast_at = -math.inf

    def hold(self, place: Place, size: int) -> None:
        """Lets `place` hold this many bytes in all, or refuses at once. An idle server never refuses."""
        bound = self._settings.max_queue_bytes
        size = min(size, int((1 - 2 * RESERVE) * bound))  # so that the largest fits beside small ones
        limit = bound if size <= SMALL * bound else int((1 - RESERVE) * bound)
        if size > place.size and (excess := self._size - place.size + size - limit) > 0:
            raise self._refusal("holds all that it has memory for", size=excess)
        self._size += size - place.size
        place.size = size

    def queue(self, place: Place, seconds_left: Callable[[], float], size: int) -> None:
        """Admits work, unless it would wait too long. Shorter work passes longer."""
        bound, count = self._settings.max_wait * len(self._engines), len(self._queued)
        charge = min(seconds_left(), self._settings.max_wait / LONG_REQUESTS)
        if min(self._charge, count * charge) + charge > bound + ROUNDING:
            self._look_ahead()
            if (excess := self._charge + charge - bound) > ROUNDING:
                raise self._refusal("has all the work that it can do in time", excess)
        if count >= (self._settings.max_queue or math.inf):
            raise self._refusal("holds all the requests that it may")
        self.hold(place, size)
        self._queued[place] = seconds_left
        self._charge += charge
        place.charge = charge

    def finish(self, place: Place) -> None:
        """Its work is done, but it still holds its reply."""
        if self._queued.pop(place, None):
            self._charge = self._charge - place.charge if self._queued else 0.0

    def leave(self, place: Place) -> None:
        self.finish(place)
        self._size -= place.size

    def _look_ahead(self) -> None:
        if time.monotonic() > self._forecast_at + FORECAST_SECONDS:
            left = {place: seconds_left() for place, seconds_left in self._queued.items()}
            for place in (place for place, seconds in left.items() if not seconds):  # a stream, read slowly
                self.finish(place)
            self._forecast = sorted((left[place], place.charge, place.size) for place in self._queued)
            self._forecast_at = time.monotonic()

    def _refusal(self, state: str, charge: float = 0, size: int = 0) -> ApiError:
        """Retry-After is the time in which the engines will have cleared this much charge and size."""
        self._look_ahead()
        work = 0.0
        for seconds, its_charge, its_size in self._forecast:
            work, charge, size = work + seconds, charge - its_charge, size - its_size
            if charge <= ROUNDING and size <= 0:
                break
        wait = max(1, math.ceil(work / max(1, len(self._engines))))
        message = f"the server {state}; try again in {wait} s"
        return ApiError(429, "queue_full", message, headers={"retry-after": str(wait)})
