"""Segmenting real lines into letter images, and joining those into new text. The splice and exemplar generators use it.

A "unit" is a grapheme in its positional form (see `forms.py`), or a space. Images are ink: 0 is paper, 255 a stroke.
"""
