"""The posterior over orderings and graphs, for any node model.

`posterior` is the whole program. Its `samplers` draw orderings, either by the `exact` sum, or by
a `search` from a quick `start` and then `relocation`. `inspection` reads the residuals, and
`outliers` picks the rows to fit again without.
"""
