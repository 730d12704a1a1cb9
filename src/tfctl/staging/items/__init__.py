"""What is put into an area: generated items, or batches of records."""
