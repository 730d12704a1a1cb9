"""The text report of each verb."""
