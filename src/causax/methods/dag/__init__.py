"""`fit_dag`, by the posterior over orderings or by way of a factor model."""
