"""Builds a validated config from YAML files and `key=value` overrides. Does not import torch."""
