"""Causal structure from tables, on JAX."""
