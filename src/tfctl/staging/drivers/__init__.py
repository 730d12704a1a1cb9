"""The ways to drive an area with producers and consumers."""
