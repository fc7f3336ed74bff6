"""The exemplar generator, which joins letters from an exemplar VAE (Norouzi, Fleet and Norouzi, 2020) into lines."""
