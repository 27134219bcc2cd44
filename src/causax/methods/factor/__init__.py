"""`fit_factors`, and the predictive densities that models are compared by."""
