"""The geometry of the lines on a page scan: their polygons and baselines, and the extraction of their pixels."""
