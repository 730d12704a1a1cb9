"""Where records go: a file for each export format."""
