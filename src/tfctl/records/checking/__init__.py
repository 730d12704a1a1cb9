"""`read-records --verify` and `--against`: what is wrong with the records themselves."""
