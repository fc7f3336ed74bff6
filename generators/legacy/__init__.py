"""Inference for the model types that inkmill no longer trains."""
