"""Unobserved values, drawn in turn with the DAG. Missing cells are the first kind."""
