"""Other libraries' JAX environments, in jaxtune's protocols."""
