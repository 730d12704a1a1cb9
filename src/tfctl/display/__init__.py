"""Tables, JSON, progress and pictures."""
