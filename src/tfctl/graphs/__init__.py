"""Graphs. Imports point down this list: execution, passes, analysis, formats, ir."""
