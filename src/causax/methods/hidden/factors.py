"""Causes of most columns, as Gaussian factors of a DAG's residuals. All is on the covariance."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from causax.kernels.negentropy import negentropy
from causax.methods.hidden.parents import edge_price

Square = Float[np.ndarray, "variable variable"]
Cells = Float[np.ndarray, "variable row"]

# EM ends when a round gains fewer nats than this.
_SETTLED, _MOST_ROUNDS = 0.05, 150
_ANGLES, _ROTATED_ROWS = np.linspace(0, np.pi / 2, 30, endpoint=False), 2048


class Factors(NamedTuple):
    """A DAG's weights beside factors, with BIC's score. Only `modelled` columns have equations."""

    weights: Square
    loadings: Float[np.ndarray, "cause variable"]
    noise: Float[np.ndarray, " variable"]
    score: float

    def narrowest(self) -> tuple[float, "Factors"]:
        """Return how few columns some blend of the factors bears on, and the fit without that one.

        The count is a participation ratio, in which a faint loading is a small part of a column.
        """
        if not len(self.loadings):
            return np.inf, self
        axes = np.linalg.qr((self.loadings / self.noise**0.5).T)[0]
        blends = axes @ axes.T + 1e-12
        widths = (blends**2).sum(axis=1) ** 2 / (blends**4).sum(axis=1)
        loaded = np.flatnonzero(self.loadings.any(axis=0))
        best = loaded[widths[loaded].argmin()]
        blend = np.linalg.lstsq(self.loadings.T, blends[best] * self.noise**0.5)[0]
        turned = np.linalg.qr(blend[:, None], "complete")[0].T @ self.loadings
        rest = self._replace(loadings=turned[1:], noise=self.noise + turned[0] ** 2, score=-np.inf)
        return float(widths[best]), rest

    def wider_than(self, least: float) -> "Factors":
        """Drop each blend that bears on fewer columns."""
        width, rest = self.narrowest()
        return rest.wider_than(least) if width < least else self

    def residuals(self, cells: Cells) -> Cells:
        """Return what the edges leave, in units of each column's own noise."""
        return (cells - self.weights.T @ cells) / self.noise[:, None] ** 0.5

    def draw(self, cells: Cells, rng: np.random.Generator) -> Float[np.ndarray, "cause row"]:
        """Draw each row's factors. Their means, which the cells determine, would lose a rank."""
        loadings = self.loadings / self.noise**0.5
        covariance = np.linalg.inv(np.eye(len(loadings)) + loadings @ loadings.T)
        noise = np.linalg.cholesky(covariance) @ rng.normal(size=(len(loadings), cells.shape[1]))
        return covariance @ loadings @ self.residuals(cells) + noise


class Equations:
    """One graph, on one table's covariance."""

    def __init__(
        self,
        covariance: Square,
        rows: int,
        modelled: Bool[np.ndarray, " variable"],
        graph: Bool[np.ndarray, "source target"],
    ) -> None:
        self.covariance, self.rows, self.modelled = covariance, rows, modelled
        self.edges, slots = int(graph.sum()), int(graph.sum(axis=0).max())
        self.source = np.argsort(~graph.T, axis=1, kind="stable")[:, :slots]
        held = np.take_along_axis(graph.T, self.source, axis=1)
        both = held[:, :, None] & held[:, None]
        grams = covariance[self.source[:, :, None], self.source[:, None]]
        self.inverse = (
            np.linalg.inv(
                np.where(both, grams, 0) + np.where(held, 1e-9, 1)[:, None] * np.eye(slots)
            )
            * both
        )

    def fitted(self, count: int, start: Factors | None = None) -> Factors:
        """Fit so many factors by EM, from an earlier fit or else from principal components."""
        size = len(self.covariance)
        found = start or self._maximised(np.zeros((0, size)), np.eye(0))
        found = self._resized(found, count)
        score, *moments = self._expected(found)
        for rounds in range(_MOST_ROUNDS):
            found, last = self._maximised(*moments), score
            score, *moments = self._expected(found)
            if rounds and score < last + _SETTLED:  # The start's score may be of other edges.
                break
        loadings = count * self.modelled.sum() - math.comb(count, 2)
        price = self.edges * edge_price(self.rows) + loadings * math.log(self.rows) / 2
        return found._replace(score=score - price)

    def principal(self, count: int) -> Factors:
        """Return principal components of the residuals, with one share of noise in every column."""
        found = self._resized(plain := self.fitted(0), count)
        explained = (found.loadings**2 / plain.noise).sum() / self.modelled.sum()
        return found._replace(noise=plain.noise * (1 - explained))

    def _resized(self, found: Factors, count: int) -> Factors:
        """Keep the strongest factors, or add the directions that they leave most of."""
        scale, unmixing = found.noise**0.5, np.eye(len(found.noise)) - found.weights
        if count == len(found.loadings):
            return found
        relative = unmixing.T @ self.covariance @ unmixing / scale / scale[:, None]
        sizes, axes = np.linalg.eigh(relative * self.modelled * self.modelled[:, None])
        sizes, axes = sizes[::-1][:count], axes.T[::-1][:count]
        return found._replace(loadings=axes * scale * np.maximum(sizes - 1, 0.1)[:, None] ** 0.5)

    def _expected(self, found: Factors) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log likelihood, and the factors' moments with the columns and themselves."""
        weights, loadings, noise, _ = found
        posterior = np.linalg.inv(np.eye(len(loadings)) + loadings / noise @ loadings.T)
        pull = loadings / noise - loadings / noise @ weights.T
        pulled = pull @ self.covariance
        variances = 1 - 2 * np.vecdot(weights.T, self.covariance)
        spread = self.covariance @ weights
        variances += np.vecdot(weights.T, spread.T)
        terms = (np.log(noise) + variances / noise) @ self.modelled
        terms -= np.linalg.slogdet(posterior)[1] + np.vdot(posterior, pulled @ pull.T)
        own = posterior + posterior @ pulled @ pull.T @ posterior
        return -self.rows * float(terms) / 2, posterior @ pulled, own

    def _maximised(self, cross: Float[np.ndarray, "cause variable"], own: np.ndarray) -> Factors:
        """Regress each column on its parents and the factors, with the parents taken out first."""
        # Giving the factors their moments' own scale speeds EM up many times (Liu et al. 1998).
        cross, targets = (
            np.linalg.solve(np.linalg.cholesky(own), cross),
            np.arange(len(self.source)),
        )
        shared = np.take_along_axis(self.covariance, self.source, axis=1)[..., None]
        by_parent = cross.T[self.source]
        plain, through = self.inverse @ shared, self.inverse @ by_parent
        left = cross.T[..., None] - by_parent.mT @ plain
        loadings = np.linalg.solve(np.eye(len(own)) - by_parent.mT @ through, left)
        loadings *= self.modelled[:, None, None]
        noise = 1 - (shared * plain).sum(axis=(1, 2)) - (left * loadings).sum(axis=(1, 2))
        weights = np.zeros_like(self.covariance)
        weights[self.source, targets[:, None]] = (plain - through @ loadings)[..., 0]
        return Factors(weights, loadings[..., 0].T, np.maximum(noise, 1e-9), -np.inf)


def independent(causes: Float[np.ndarray, "cause row"]) -> Float[np.ndarray, "cause row"]:
    """Rotate uncorrelated causes, two at a time, as far from Gaussian as they go."""
    causes, turns = causes.copy(), np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
    across = np.array([-turns[1], turns[0]])
    for pair in [*map(list, itertools.combinations(range(len(causes)), 2))] * 2:
        both = causes[pair, :_ROTATED_ROWS].T
        best = np.argmax(negentropy(both @ turns) + negentropy(both @ across))
        causes[pair] = np.array([turns[:, best], across[:, best]]) @ causes[pair]
    return causes
