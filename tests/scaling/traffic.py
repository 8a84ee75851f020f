"""Callers with default settings, whose every answer is checked against a single server's."""

from contextlib import contextmanager

from crowd import crowd
from fewstep_client import Client
from reference import assert_close

MODEL = "ring-meanflow"


def options(number):
    return {"seed": number % 12, "n": 3, "steps": (1, 8, 200)[number % 3], "gamma": 0.5}


@contextmanager
def checked_traffic(url, single):
    """One call in four is a stream. Yields the calls that have ended; a lost one raises at the end."""
    expected = [single.sample(MODEL, **options(number))["samples"] for number in range(12)]

    def call(number):
        if number % 4:
            result = client.sample(MODEL, **options(number))
        else:
            steps = list(client.stream(MODEL, **options(number)))
            assert [one.step for one in steps] == list(range(options(number)["steps"] + 1))
            result = steps[-1].result
        assert_close(result.samples, expected[number % 12])

    with Client(url) as client, crowd(call, 8) as ended:
        yield ended
