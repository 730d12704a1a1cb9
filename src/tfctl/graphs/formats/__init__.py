"""Opening and saving graph files."""
