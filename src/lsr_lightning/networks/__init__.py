"""Neural networks and their input and output encodings."""
