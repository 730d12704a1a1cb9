"""Staging areas and queues: what they are, how full they were, and why an op waits on one for ever."""
