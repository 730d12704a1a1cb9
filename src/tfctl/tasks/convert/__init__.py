"""`tfctl convert`."""
