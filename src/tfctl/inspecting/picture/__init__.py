"""What `inspect --plot` shows: nodes become steps, steps are folded into groups, and groups become boxes."""
