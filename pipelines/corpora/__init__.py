"""Importing real handwriting. A reader in `formats` yields `CorpusEntry`s, and `ingest` writes them as a dataset."""
