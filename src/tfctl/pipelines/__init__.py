"""A graph's own input pipeline: finding it, running it, and saying where the time goes."""
