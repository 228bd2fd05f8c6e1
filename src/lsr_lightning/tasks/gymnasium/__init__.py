"""Gymnasium envs as tasks."""
