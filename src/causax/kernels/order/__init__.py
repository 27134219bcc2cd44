"""The posterior over orderings and graphs. docs/methods.md follows these modules in turn.

`moments`, `shapes` and `score` rate a parent set. `exact` rates them all and sums over orderings;
for more variables, `search` (with `stepwise`) finds those that matter and `relocation` samples
orderings. `refit`, `sparsity` and `edges` then draw graphs and weights for each ordering.
"""
