"""The flow model: a glyph autoencoder, and a flow that samples its codes. It can write, but cannot be trained."""
