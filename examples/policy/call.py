"""Asks a running server for plans that reach one goal."""

import sys

from fewstep_client import Client

with Client(*sys.argv[1:]) as client:
    plans = client.sample("reach", n=4, seed=0, condition={"observation": [1.5, -0.5]}).samples  # (4, 4, 2)
for moves in plans:
    print("first move {:5.2f} {:5.2f}, ends at {:5.2f} {:5.2f}".format(*moves[0], *moves.sum(axis=0)))
