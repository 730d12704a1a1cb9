"""Records: their layouts, sources, statistics and export."""
