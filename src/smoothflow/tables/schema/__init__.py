"""What a table's columns are, and what ties them together."""
