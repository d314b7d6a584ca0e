"""What a fitted model answers: scores, samples, predictions and imputations."""
