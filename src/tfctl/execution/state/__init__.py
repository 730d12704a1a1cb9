"""A graph's variables, tables and iterators: giving them their first values, and reading them."""
