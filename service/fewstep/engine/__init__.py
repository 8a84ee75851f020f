"""The step-batching engine. It runs in its own process; only `messages` and `pipe` are for the front too."""
