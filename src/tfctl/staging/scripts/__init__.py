"""Staging scripts: one op a line."""
