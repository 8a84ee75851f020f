"""The samples of a ticket that one engine makes. If that engine dies, another makes them again."""

import signal
from typing import NamedTuple

from fewstep.engine.messages import Attempt, Job, States
from fewstep.errors import ApiError
from fewstep.pool.ticket import Ticket

DEATHS_TO_SUSPECT = 2  # after which it runs alone
DEATHS_TO_CONVICT = 3  # in a row and in one same pass, if each may have come from outside
FROM_OUTSIDE = {signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


class Death(NamedTuple):
    cause: str  # completes "the engine …"
    signal: int | None = None
    during: Attempt = Attempt(None)
    is_explained: bool = False  # by something other than the jobs that it held

    @property
    def is_own(self) -> bool:
        """Whether it cannot have come from outside."""
        return self.signal not in FROM_OUTSIDE


class Part:
    __slots__ = ("_deaths", "_places", "_received", "_rows_done", "_start", "job", "ticket")

    def __init__(self, ticket: Ticket, job: Job, start: int) -> None:
        """`job` is the ticket's, or its samples from `start` on."""
        self.ticket = ticket
        self.job = job
        self._start = start
        self._received = [0] * len(ticket.states)  # samples, at each point that is wanted
        self._rows_done = self._deaths = 0
        self._places: tuple[tuple[int, int], ...] = ()  # of its last passes in which an engine died
        ticket.parts.append(job.id)

    @property
    def is_accused(self) -> bool:
        """Whether its last engine died in a pass of its own."""
        return bool(self._places)

    def count_pass(self, rows: int, began: float, ended: float) -> None:
        self._rows_done += rows
        self.ticket.count_pass(rows, began, ended)

    def receive(self, report: States) -> bool:
        """Whether that was its last. What an earlier engine has already sent is left as it is."""
        point = report.step if self.job.every_step else 0
        have = self._received[point]
        fresh = report.values[(have - report.start) * self.ticket.sample_bytes :]
        self._received[point] += self.ticket.fill(point, self._start + have, fresh)
        return self._received[-1] == self.job.n

    def outlive(self, death: Death) -> bool:
        """Gets ready to run again; or fails its ticket and returns False, if it is what kills engines."""
        self._deaths += not death.is_explained
        is_suspect = death.during.job == self.job.id
        self._places = (*self._places, death.during.place)[-DEATHS_TO_CONVICT:] if is_suspect else ()
        if is_suspect and (death.is_own or self._places.count(death.during.place) == DEATHS_TO_CONVICT):
            message = f"this request was run {self._deaths} times, and each time the engine {death.cause}"
            self.ticket.fail(ApiError(500, "engine_crashed", message))
            return False
        self.ticket.rows_left += self._rows_done
        self._rows_done = 0
        self.job = self.job._replace(alone=self._deaths >= DEATHS_TO_SUSPECT)
        return True
