"""Gaussian-process regression, from one point to tens of thousands, with a calibrated interval."""

import math
from typing import Any, TypeAlias

import numpy as np
import scipy  # which imports each of its submodules on first use
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

from breakeven.results.estimate import COVERAGE

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]

# What is believed before the points speak. Tuning may move each by about a factor of e.
LENGTH, AMPLITUDE, NOISE = 12.0, 0.3, 0.04
# How many points that belief is worth, when the interval is set.
PRIOR_POINTS = 4
# Fewer points cannot tell the settings apart; more would cost time and teach little.
MIN_TUNING, MAX_TUNING = 30, 300
# Beyond this many, each prediction consults only its nearest points.
MAX_AT_ONCE, NEIGHBOURS = 500, 48
# Of the Student's t that the noise is taken to follow, so that a stalled row does not bend the curve.
NOISE_FREEDOM, REWEIGHTINGS = 3, 4


def _distances(points: Floats) -> Floats:
    norms = (points * points).sum(1)
    distances = np.sqrt(np.abs(norms[:, None] + norms - 2 * points @ points.T))
    np.fill_diagonal(distances, 0)
    return distances


def _whitener(covariance: Floats) -> Floats:
    """W, such that the inverse of the covariance is WᵀW."""
    lower = scipy.linalg.cholesky(covariance, lower=True, check_finite=False)
    return scipy.linalg.solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False)


def _tune(points: Floats, values: Floats, noises: Floats, prior: Floats) -> Floats:
    """The most probable logs of each feature's length, the amplitude and the noise."""

    def cost(logs: Floats) -> tuple[float, Floats]:
        scaled, (signal, noise) = points / np.exp(logs[:-2]), np.exp(2 * logs[-2:])
        distances = _distances(scaled)
        smooth = signal * np.exp(-distances)
        whitener = _whitener(smooth + np.diag(noise + noises))
        inverse = whitener.T @ whitener
        weights = inverse @ values
        misfit = inverse - np.outer(weights, weights)
        pull = misfit * smooth / np.where(distances, distances, np.inf)
        by_length = pull.sum(1) @ scaled**2 - (scaled * (pull @ scaled)).sum(0)
        slopes = np.array([*by_length, (misfit * smooth).sum(), noise * np.trace(misfit)])
        surprise = logs - prior
        value = (values @ weights + surprise @ surprise) / 2 - np.log(np.diag(whitener)).sum()
        return value, slopes + surprise

    limits = [(each - 4, each + 4) for each in prior]
    return scipy.optimize.minimize(
        cost, prior, jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": 30}
    ).x


class GaussianProcess:
    """Zero mean and a Matérn 1/2 kernel, since libraries switch kernels abruptly.

    `noises` are the variances that the values are known to have.
    """

    def __init__(self, points: Floats, values: Floats, noises: Floats) -> None:
        count = len(values)
        some = np.random.default_rng(0).permutation(count)[:MAX_TUNING]
        logs = np.log([*[LENGTH] * points.shape[1], AMPLITUDE, NOISE])
        if count >= MIN_TUNING:
            # On matrices this small, numpy's and scipy's thread pools only fight each other.
            _ = scipy.linalg  # its BLAS must be loaded before it can be limited
            with threadpool_limits(1, user_api="blas"):
                logs = _tune(points[some], values[some], noises[some], logs)
        self._lengths, (self._signal, noise) = np.exp(logs[:-2]), np.exp(2 * logs[-2:])
        self._points, self._values, self._noises = points / self._lengths, values, noise + noises
        self._norms, self._doubled = (self._points**2).sum(1), np.ascontiguousarray(2 * self._points.T)
        self._typical_noise = float(np.median(self._noises))
        self._whole: tuple[Floats, Floats] | None = None
        if count <= MAX_AT_ONCE:
            misses = self._condition(robustly=count >= MIN_TUNING)
        else:
            means, deviations = np.array([self._from_neighbours(self._points[each], each) for each in some]).T
            misses = np.abs(values[some] - means) / deviations
        if count >= MIN_TUNING:
            # One quantile alone is jumpy. And the settings were tuned on these points, which flatters them.
            around = np.quantile(misses, COVERAGE + np.linspace(-0.08, 0.06, 15))
            self._reach = float(around.mean()) * (1 + 1.5 * len(logs) / count)
        else:
            freedom = PRIOR_POINTS + count
            scale = math.sqrt((PRIOR_POINTS + misses @ misses) / freedom)
            self._reach = scale * float(stdtrit(freedom, (1 + COVERAGE) / 2))

    def _condition(self, robustly: bool) -> Floats:
        """Returns by how many deviations each point is missed, when predicted from the others."""
        smooth, noises = self._signal * np.exp(-_distances(self._points)), self._noises
        for _ in range(REWEIGHTINGS if robustly else 0):
            whitener = _whitener(smooth + np.diag(noises))
            weights, precisions = whitener.T @ (whitener @ self._values), (whitener**2).sum(0)
            expected_square = noises + noises**2 * (weights**2 - precisions)
            noises = (NOISE_FREEDOM * self._noises + expected_square) / (NOISE_FREEDOM + 1)
        whitener = _whitener(smooth + np.diag(noises))
        self._whole = whitener, whitener @ self._values
        variances = 1 / (whitener**2).sum(0)
        return np.abs(whitener.T @ self._whole[1]) * variances / np.sqrt(variances - noises + self._noises)

    def _likeness(self, scaled: Floats, chosen: Any = slice(None)) -> Floats:
        squares = self._norms[chosen] - scaled @ self._doubled[:, chosen] + (scaled * scaled).sum(1)[:, None]
        return np.exp(-np.sqrt(np.abs(squares)))

    def _posterior(self, likeness: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The means and deviations, from whitened covariances (a line a point) and whitened values."""
        unexplained = self._signal * np.maximum(0, 1 - self._signal * (likeness * likeness).sum(1))
        return self._signal * (likeness @ values), np.sqrt(unexplained + self._typical_noise)

    def _from_neighbours(self, point: Floats, left_out: Any = slice(0)) -> Floats:
        farness = self._norms - point @ self._doubled
        farness[left_out] = math.inf
        nearest = np.argpartition(farness, NEIGHBOURS)[:NEIGHBOURS]
        smooth = self._signal * np.exp(-_distances(self._points[nearest]))
        lower = np.linalg.cholesky(smooth + np.diag(self._noises[nearest]))
        likeness, values = (
            scipy.linalg.blas.dtrsv(lower, each, lower=True)
            for each in (*self._likeness(point[None], nearest), self._values[nearest])
        )
        return np.ravel(self._posterior(likeness[None], values))

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """The values, and how far to either side their intervals reach."""
        scaled = points / self._lengths
        if self._whole:
            whitener, values = self._whole
            means, deviations = self._posterior(self._likeness(scaled) @ whitener.T, values)
        else:
            means, deviations = np.array(list(map(self._from_neighbours, scaled))).T
        return means, self._reach * deviations
