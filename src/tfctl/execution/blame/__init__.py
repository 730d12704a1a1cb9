"""Finding the node that is to blame for a wrong value."""
