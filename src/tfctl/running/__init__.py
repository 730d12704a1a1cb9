"""`tfctl run`."""
