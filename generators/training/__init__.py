"""Code that every network shares: the resumable training loop, optimisers, device selection and model files."""
