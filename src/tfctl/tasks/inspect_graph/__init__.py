"""`tfctl inspect`."""
