"""The hangs that a graph proves by itself, whatever the order of its runs."""
