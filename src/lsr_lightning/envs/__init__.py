"""Tasks behind the TorchRL and Gymnasium interfaces."""
