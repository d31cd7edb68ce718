"""A worker's stream processing. Start at `worker.py`, which names every agent and timer."""
