"""Frozen skills as the actions of a higher-level controller."""
