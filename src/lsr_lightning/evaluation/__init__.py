"""Metrics of trained agents, and diagnostics of tasks."""
