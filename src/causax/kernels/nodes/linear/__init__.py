"""The default node model. docs/order.md follows these modules in turn.

`subsets` rates parent sets by least squares, plus the `gains` that their `residuals` make from
non-Gaussian `shapes`. `refit` then uses those shapes for the weights, and `edges` draws graphs.
"""
