"""Stored runs: their directories, checkpoints and exports."""
