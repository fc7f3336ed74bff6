"""Font discovery, grapheme coverage, shaping and rasterisation, and GNU Unifont."""
