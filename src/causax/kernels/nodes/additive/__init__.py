"""`Additive`: equations for every kind of column, with curves, changing spread and warps."""
