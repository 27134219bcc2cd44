"""`fit_skeleton` and `fit_neighbors`."""
