"""The IAM Handwriting Database (Marti and Bunke, 2002), in the five variants of the VATr++ paper."""
