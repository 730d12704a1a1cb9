"""The values that a graph is fed: typed, read from files, or made up."""
