"""The splice generator, which joins letters cut from real lines, as StackMix does (Shonenkov and others, 2021)."""
