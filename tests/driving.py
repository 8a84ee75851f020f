"""Drives an engine in the test's own process."""

import itertools
import time
from collections import defaultdict

import numpy as np

from fewstep.engine.messages import Failed, Job, States, Status
from fewstep_models.grid import time_grid
from fewstep_models.plan import make_plan

_ids = itertools.count()


def job(model, spec, steps=1, n=1, seed=0, solver=None, gamma=None, **fields):
    return Job(next(_ids), model, make_plan(spec, time_grid(spec, steps), solver, gamma), n, seed, **fields)


def run(engine, jobs, sent=()):
    """Each job's final states, flat, or its failure. The engine already has those that were `sent`."""
    reports, jobs = engine.turn(jobs), [*sent, *jobs]
    parts, failures, waiting = defaultdict(bytes), {}, {one.id: one for one in jobs}
    while True:
        for report in reports:
            if isinstance(report, Failed):
                failures[report.job] = report
                del waiting[report.job]
            elif isinstance(report, States) and report.step == waiting[report.job].plan.steps:
                parts[report.job] += report.values
                one = waiting[report.job]
                if len(parts[one.id]) == 4 * one.n * engine.runners[one.lane].spec.size:
                    del waiting[one.id]
        if not waiting:
            return [failures.get(one.id) or np.frombuffer(parts[one.id], np.float32) for one in jobs]
        reports = engine.turn()


def tune(engine):
    """Turns until every model is tuned, and returns the last status."""
    reports = engine.take_reports()
    while (patience := engine.patience) is not None:
        time.sleep(patience)
        reports += engine.turn()
    return [report for report in reports if isinstance(report, Status)][-1]
