"""The text of synthetic samples: charsets, corpora, word lists, patterns and grapheme balancing."""
