"""Graphs: loading, import, diagnosis, summary, running, rewriting and comparing."""
