"""Rewrites. Each is a function from an Editor to the changes that it made."""
