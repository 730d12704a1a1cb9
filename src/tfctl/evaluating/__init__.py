"""`tfctl eval`, and `diff --run --records`: models on real data, through the pipeline of `stage`."""
