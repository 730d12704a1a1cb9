"""`tfctl diff`."""
