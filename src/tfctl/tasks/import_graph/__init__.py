"""`tfctl import`."""
