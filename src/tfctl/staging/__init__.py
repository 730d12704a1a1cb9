"""Staging areas: scripts, pipelines, deadlock analysis and live watching."""
