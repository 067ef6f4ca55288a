"""How each task makes examples of a table."""
