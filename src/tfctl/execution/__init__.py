"""Running a graph: what to keep, how to set it up, and the values that go in."""
