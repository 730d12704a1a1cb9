"""`tfctl pipeline -- COMMAND`: the datasets inside a user's own program."""
