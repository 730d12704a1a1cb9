"""`tfctl stage`: a pipeline of producers and consumers, or a script."""
