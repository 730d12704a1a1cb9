"""tfctl. The command line is the public surface; these modules are internal."""

__version__ = "0.2.0"
