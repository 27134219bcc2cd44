"""Node models: how one variable depends on its parents.

`base` has the interface, which works on a table's `moments` and on lists of parent `sets`.
`linear` is the default model.
"""
