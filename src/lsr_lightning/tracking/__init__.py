"""MLflow: the store, the logger and the model registry."""
