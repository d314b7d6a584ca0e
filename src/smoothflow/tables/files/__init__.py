"""Table files: from bytes to a data frame, and back."""
