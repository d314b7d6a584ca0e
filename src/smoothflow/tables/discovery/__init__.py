"""Finding the relations that a table keeps, and testing them against chance."""
