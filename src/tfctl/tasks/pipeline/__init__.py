"""`tfctl pipeline`: run and measure a graph's own input pipeline."""
