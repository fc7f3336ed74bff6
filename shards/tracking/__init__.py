"""Where each sample came from: its provenance, its page region, and the leak check that uses them."""
