"""Graphs. Imports point down this list: loading, names, passes, analysis, formats, ir."""
