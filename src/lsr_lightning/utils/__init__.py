"""General utilities that do not depend on tasks, algorithms or the config."""
