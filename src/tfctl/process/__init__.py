"""The process that a command runs in: its supervisor, what it is allowed, and `tfctl warm`."""
