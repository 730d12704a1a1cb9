"""Watching the staging areas and queues of a job that runs on a server."""
