"""Finding that a run can never end, and saying why."""
