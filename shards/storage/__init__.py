"""Files in directories and object stores: atomic writes, locks, fingerprints, and the rules for replacing outputs."""
