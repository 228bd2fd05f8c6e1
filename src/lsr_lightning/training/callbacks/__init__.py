"""The Lightning callbacks of `lsr train` and `lsr transfer`."""
