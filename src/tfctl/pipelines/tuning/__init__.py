"""`pipeline --tune`: trying changes on a copy of a dataset."""
