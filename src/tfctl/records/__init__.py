"""Fixed-length records: layouts, presets, the reader and export."""
