"""`inkmill adapt`: adapts a recogniser to one writer by self-training, splicing and alignment with an edition."""
