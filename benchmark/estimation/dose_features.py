"""The features that a dose's nuisance models share: the covariates, terms from forward selection, and a kernel.

Doubly robust estimates are biased by whatever drives both dose and outcome and is missed by both models. An isotropic
kernel learns a threshold or a product of two covariates slowly, so such terms are searched for. A term that predicts
either the dose or the outcome enters both models, as in double selection (Belloni, Chernozhukov and Hansen 2014).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ctbench.contracts import DoseSample, Floats, Scaler
from ctbench.estimation.dose_scale import DoseScale
from ctbench.estimation.kernel_ridge import KernelFeatures

LANDMARK_COUNT = 80
MAX_SEARCH_CELLS = 300_000  # rows × covariates
MIN_SEARCH_ROWS, MAX_SEARCH_ROWS = 2000, 15_000
MAX_STEPS = 20  # for each target
ROWS_PER_TERM = 15
MIN_T_STATISTIC = 3.3
MIN_STEP_SHARE = 0.03  # of the rows, on each side of a threshold
FREQUENCIES = np.arange(2, 9)
COSINE_LIMIT = 3.0  # in standard deviations; a cosine term is constant beyond it
TERM_SCALE = 3.0  # relative to a covariate, so that a shared ridge penalty shrinks a selected term less


@dataclass(frozen=True)
class Term:
    """A function of one input, which is a standardized covariate or the product of two.

    Attributes:
        columns: The covariates whose product is the input.
        kind: "linear" for the input itself, "step" for whether it exceeds `parameter`, or "cosine".
        parameter: The step's threshold, or the cosine's frequency.
    """

    columns: tuple[int, ...]
    kind: Literal["linear", "step", "cosine"] = "linear"
    parameter: float = 0.0

    def __call__(self, z: Floats) -> Floats:
        """Return the term's values (n) at the standardized covariates `z` (n × d)."""
        values: Floats = z[:, self.columns].prod(axis=1)
        if self.kind == "step":
            return (values > self.parameter).astype(float)
        return np.cos(self.parameter * _to_angle(values)) if self.kind == "cosine" else values


@dataclass(frozen=True, eq=False)
class FeatureRows:
    """The features of n rows.

    Attributes:
        x: The covariates (n × d).
        linear: The scaled covariates (n × d).
        terms: The selected terms (n × s).
        kernel: The kernel's whitened components, with the leading one first (n × r).
    """

    x: Floats
    linear: Floats
    terms: Floats
    kernel: Floats

    def stack_smooth_features(self) -> Floats:
        """Return the features whose coefficients can share one ridge penalty, n × (d + s + r)."""
        return np.hstack([self.linear, TERM_SCALE * self.terms, self.kernel])

    def stack_tree_inputs(self) -> Floats:
        """Return what trees may split on, n × (d + s)."""
        return np.hstack([self.x, self.terms])


class DoseFeatures:
    """Selects and computes the features.

    Args:
        train: The training rows.
        scale: The distribution of the doses.

    Attributes:
        terms: The selected terms.
    """

    def __init__(self, train: DoseSample, scale: DoseScale) -> None:
        self._kernel, self._scaler = KernelFeatures(train, LANDMARK_COUNT), Scaler.standard(train.x)
        row_count = np.clip(MAX_SEARCH_CELLS // max(train.x.shape[1], 1), MIN_SEARCH_ROWS, MAX_SEARCH_ROWS)
        rows = train.take(np.random.default_rng(0).permutation(len(train))[:row_count])
        search = _ForwardSelection(self._scaler.apply(rows.x))
        transformed, is_point_mass = scale.transform(rows.dose), scale.is_point_mass(rows.dose).astype(float)
        for target in transformed, is_point_mass:
            search.select_terms(target)
        for values in scale.standardize(rows.dose), transformed, transformed**2, is_point_mass:
            search.add_regressor(values)
        search.select_terms(rows.y)
        self.terms = search.terms
        self._term_scaler = Scaler.standard(self._compute_terms(rows.x))

    def __call__(self, x: Floats) -> FeatureRows:
        """Return the features of the covariates `x` (n × d)."""
        linear, kernel = np.hsplit(self._kernel.compute_whitened(x), [x.shape[1]])
        return FeatureRows(x, linear, self._term_scaler.apply(self._compute_terms(x)), kernel[:, ::-1])

    def _compute_terms(self, x: Floats) -> Floats:
        z = self._scaler.apply(x)
        return np.array([term(z) for term in self.terms]).reshape(len(self.terms), len(x)).T


class _ForwardSelection:
    """Orthogonal matching pursuit over linear terms, products, steps and cosines of standardized covariates `z`."""

    def __init__(self, z: Floats) -> None:
        self.z, self.basis = z, np.full((len(z), 1), len(z) ** -0.5)
        self.terms: list[Term] = []
        columns = (index for index, values in enumerate(z.T) if len(np.unique(values)) > 2)
        self.inputs: dict[tuple[int, ...], _Input] = {(index,): _Input(z[:, index]) for index in columns}
        self.product_squares = np.maximum((z**2).T @ z**2 - (z.T @ z) ** 2 / len(z), 1.0)

    def add_regressor(self, values: Floats) -> bool:
        """Add `values` (n) to the orthonormal basis, and return whether they were not in its span already."""
        residuals = self._compute_residuals(values)
        if is_new := bool(residuals @ residuals > 1e-8 * (values @ values)):
            self.basis = np.column_stack([self.basis, residuals / np.linalg.norm(residuals)])
        return is_new

    def select_terms(self, target: Floats) -> None:
        """Add to `terms` the best predictor of what is left of `target` (n), for as long as that is significant."""
        for _ in range(MAX_STEPS if self.z.shape[1] and np.ptp(target) else 0):
            residuals = self._compute_residuals(target)
            if len(self.terms) >= len(target) // ROWS_PER_TERM or residuals.std() < 1e-6 * target.std():
                return
            statistics = {term: self._compute_t_statistic(term, residuals) for term in self._propose_terms(residuals)}
            term = max(statistics, key=statistics.__getitem__)
            if statistics[term] < MIN_T_STATISTIC:
                return
            for new_term in Term(term.columns), term:
                if self.add_regressor(new_term(self.z)):
                    self.terms.append(new_term)
            if len(term.columns) == 2 and term.columns not in self.inputs:
                self.inputs[term.columns] = _Input(Term(term.columns)(self.z))

    def _propose_terms(self, residuals: Floats) -> list[Term]:
        """Return the linear term, product, step and cosine that are most correlated with `residuals`."""
        product_gains = ((self.z.T * residuals) @ self.z) ** 2 / self.product_squares
        pair = sorted(map(int, np.unravel_index(product_gains.argmax(), product_gains.shape)))
        terms = [Term((int(np.abs(residuals @ self.z).argmax()),)), Term(tuple(pair))]
        if self.inputs:
            steps = [(*values.find_step(residuals), columns) for columns, values in self.inputs.items()]
            cosines = [(*values.find_cosine(residuals), columns) for columns, values in self.inputs.items()]
            (_, threshold, step_columns), (_, frequency, cosine_columns) = max(steps), max(cosines)
            terms += [Term(step_columns, "step", threshold), Term(cosine_columns, "cosine", frequency)]
        return terms

    def _compute_t_statistic(self, term: Term, residuals: Floats) -> float:
        """Return the size of the term's score statistic, which is robust to heteroscedasticity."""
        values = self._compute_residuals(term(self.z))
        if term.kind != "linear":  # it enters together with its input, so only the rest of it counts
            linear = self._compute_residuals(Term(term.columns)(self.z))
            values -= linear * (linear @ values) / max(float(linear @ linear), 1e-8)
        products = values * residuals
        return float(abs(products.sum()) / (np.linalg.norm(products) or 1.0)) if values @ values > 1e-6 else 0.0

    def _compute_residuals(self, values: Floats) -> Floats:
        return np.asarray(values - self.basis @ (values @ self.basis))


class _Input:
    """Finds the step and the cosine of `values` (n) that explain most of some residuals, beyond a straight line."""

    def __init__(self, values: Floats) -> None:
        row_count, centered = len(values), values - values.mean()
        self.line, self.order = centered / (np.linalg.norm(centered) or 1.0), np.argsort(values, kind="stable")
        sorted_values, shares = values[self.order], np.arange(1, row_count) / row_count
        self.thresholds = (sorted_values[1:] + sorted_values[:-1]) / 2
        self.step_projections = np.cumsum(self.line[self.order])[:-1]
        squares = row_count * shares * (1 - shares) - self.step_projections**2
        is_allowed = (np.diff(sorted_values) > 0) & (np.minimum(shares, 1 - shares) >= MIN_STEP_SHARE)
        self.step_squares = np.where(is_allowed & (squares > 1e-6), squares, np.inf)
        cosines = np.cos(_to_angle(values)[:, None] * FREQUENCIES)
        cosines -= cosines.mean(axis=0) + np.outer(self.line, self.line @ cosines)
        self.cosines = cosines / np.maximum(np.linalg.norm(cosines, axis=0), 1e-3)

    def find_step(self, residuals: Floats) -> tuple[float, float]:
        """Return the best step's reduction in the sum of squared `residuals`, and its threshold."""
        sums = np.cumsum(residuals[self.order])[:-1] - self.step_projections * (self.line @ residuals)
        gains = sums**2 / self.step_squares
        return float(gains.max()), float(self.thresholds[gains.argmax()])

    def find_cosine(self, residuals: Floats) -> tuple[float, float]:
        """Return the best cosine's reduction in the sum of squared `residuals`, and its frequency."""
        gains = (residuals @ self.cosines) ** 2
        return float(gains.max()), float(FREQUENCIES[gains.argmax()])


def _to_angle(values: Floats) -> Floats:
    return np.asarray(np.pi / 2 * (1 + np.clip(values / COSINE_LIMIT, -1, 1)))
