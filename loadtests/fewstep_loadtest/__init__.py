"""Sends bounded load to a fewstep server, and reports latency against steps."""
