"""Replay buffers, and the batches that are sampled from them."""
