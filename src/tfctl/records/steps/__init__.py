"""The steps of --map: ops in a graph that turn a batch of one field into what a model takes."""
