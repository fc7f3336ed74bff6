"""The `inkmill htr` commands: train and score recognisers, and measure the effect of synthetic data on them."""
