"""Callers that keep a server busy while a test does something to it."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from serving import eventually


def forms(names, short, *full):
    """Runs a test with some arguments in `make test`, and with others in `make endurance`."""
    marked = [pytest.param(*arguments, marks=pytest.mark.endurance) for arguments in full]
    return pytest.mark.parametrize(names, [pytest.param(*short), *marked])


class Results(list):
    def await_more(self, count=1):
        goal = len(self) + count
        eventually(lambda: len(self) >= goal, 120)


@contextmanager
def crowd(call, callers):
    """Threads that each run `call(number)` again and again. Yields what it has returned so far."""
    results, numbers, enough = Results(), itertools.count(), threading.Event()

    def keep_calling():
        while not enough.is_set():
            results.append(call(next(numbers)))

    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(keep_calling) for _ in range(callers)]
        try:
            yield results
        finally:
            enough.set()
            for one in running:
                one.result()
