"""Scores generated handwriting by the protocol of the VATr++ paper, and compares datasets."""
