"""The font generator, which renders text in the styles of synthetic writers, and the font-recognition set."""
