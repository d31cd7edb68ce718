"""Metrics, and the log line and span of each call."""
