"""The training batches of VATr++: words rendered in fonts, and real words."""
