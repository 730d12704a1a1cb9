"""Checkpoints: the index, slices, reading and writing."""
