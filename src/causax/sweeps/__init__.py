"""Simulation sweeps: a grid of generators, methods and seeds in, a table of metrics out."""
