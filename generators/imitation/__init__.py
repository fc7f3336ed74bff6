"""What the generators that imitate a writer share: style samples, the legibility gate and training data."""
