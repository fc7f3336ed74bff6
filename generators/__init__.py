"""Synthetic handwriting: text sources, the generators that render text, and the recogniser that checks the result."""
