"""VATr++ (Vanherle and others, 2024): a GAN that renders each letter from its archetype, in a slot of 16 pixels."""
