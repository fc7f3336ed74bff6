"""The command line, the DVC stages, corpus readers and reports."""
