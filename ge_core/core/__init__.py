"""The native run time: plans, their cache, calls, workers and pipelines."""
