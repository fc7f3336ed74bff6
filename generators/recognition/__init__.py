"""Text recognition. It serves `inkmill htr`, and aligns and filters lines for the generators."""
