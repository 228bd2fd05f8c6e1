"""Reward terms, and the manager that sums them for a player."""
