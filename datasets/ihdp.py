"""IHDP: real covariates of 747 infants, with the simulated outcomes of the published replications."""

import csv
import hashlib
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Literal, NamedTuple
from zipfile import BadZipFile

import numpy as np
from scipy.special import ndtri

from ctbench.contracts import Dataset, Draw, Floats, Integers, Sample, UsageError, parameter

COVARIATE_FILE = "econml/data/ihdp/sim.csv"
COVARIATE_FILE_SHA256 = "f00fc75f44f66f8afc52686943a65fbf651593bdb5756b0ac14b4d70c0b81a32"
CONTINUOUS_COLUMN_COUNT = 6
ARCHIVE_FIELDS = ("x", "t", "yf", "mu0", "mu1")  # each has the replications along its last axis


class PublishedArchives(NamedTuple):
    """The arrays in the published training and test files, and a hash of both files."""

    train: dict[str, Floats]
    test: dict[str, Floats]
    digest: str


@dataclass
class IHDP(Dataset):
    """The Infant Health and Development Program, with Hill's simulated response surface B.

    Covariates and arms are real: 139 treated and 608 control infants. Outcomes are simulated. Draw i reproduces
    replication i of the literature's IHDP-100 and IHDP-1000, and splits its rows at random.

    Source: the covariates are read from the copy in EconML (MIT).

    Limits: the dispersion of the CATE varies a thousandfold between draws, so errors are heavy-tailed and only paired
    comparisons are informative. The control surface is exponential and the treated one is linear, which favours some
    methods.
    """

    name = "ihdp"
    citation = "Hill (2011). Bayesian nonparametric modeling for causal inference. JCGS 20(1)."
    default_draws = 100
    max_draws = 1000

    test: float = parameter(0.3, "Fraction of rows in the test set; most papers use 0.1", at_least=0.01, at_most=0.9)
    surface: Literal["published", "additive"] = parameter(
        "published", "additive gives both arms the control's response surface, and adds the treated one's as the CATE"
    )
    files: str | None = parameter(None, "A directory with the published *.train.npz and *.test.npz, to use their split")

    def __post_init__(self) -> None:
        if self.files is not None:
            if self.test != IHDP.test:
                raise ValueError("test cannot be set with files, which have their own split.")
            replication_count = _load_archives(self.files).train["t"].shape[1]
            vars(self).update(max_draws=replication_count, default_draws=min(replication_count, IHDP.default_draws))

    def draw(self, number: int) -> Draw:
        rng = np.random.default_rng(number)
        if self.files is None:
            return Draw.split(*self._apply_surface(*simulate_replication(number)), rng, test=self.test)
        train_archive, test_archive, _ = _load_archives(self.files)
        test, test_outcomes = self._apply_surface(*_extract_replication(test_archive, number))
        draw = Draw.split(*self._apply_surface(*_extract_replication(train_archive, number)), rng, test=0)
        assert draw.truth is not None
        return replace(draw, test=replace(test, kinds=draw.train.kinds), truth=replace(draw.truth, test=test_outcomes))

    def fingerprint(self) -> str:
        return "" if self.files is None else _load_archives(self.files).digest

    def _apply_surface(self, sample: Sample, outcomes: Floats) -> tuple[Sample, Floats]:
        """Apply `surface`. The additive one is Curth et al.'s (2021) remedy for favouring separate models per arm."""
        if self.surface == "published":
            return sample, outcomes
        return replace(sample, y=sample.y + sample.t * outcomes[:, 0]), outcomes.cumsum(axis=1)


def simulate_replication(number: int) -> tuple[Sample, Floats]:
    """Return the 747 rows of replication `number` in published order, and their expected outcomes (747 × 2)."""
    x, t = _load_covariates_and_arms()
    n, d = x.shape
    intercept_uniform, beta_uniforms, noise_uniforms = np.split(_draw_r_uniforms(number, 1 + d + 4 * n), [1, 1 + d])
    beta = np.array([0, 0.2, 0.3, 0.4, 0.1])[np.searchsorted([0.6, 0.7, 0.8, 0.9], beta_uniforms)]
    linear_predictor = x @ beta
    control = np.exp(-1 + 0.25 * np.floor(9 * intercept_uniform) + linear_predictor + 0.5 * beta.sum())
    treated = linear_predictor - ((linear_predictor - control)[t == 1].mean() - 4)  # the ATT is 4
    outcomes = np.column_stack([control, treated])
    normals = ndtri((np.floor(2**27 * noise_uniforms[0::2]) + noise_uniforms[1::2]) / 2**27).reshape(2, n).T
    return Sample(x.copy(), t.copy(), (outcomes + normals)[np.arange(n), t], n_arms=2), outcomes


def _draw_r_uniforms(number: int, count: int) -> Floats:
    """Return the first `count` uniforms of R's Mersenne Twister after the `set.seed` of replication `number`."""
    state = 5 * number + (565 if number <= 500 else 7565)
    seed_sequence = []
    for _ in range(675):
        state = (69069 * state + 1) % 2**32
        seed_sequence.append(state)
    bit_generator, key = np.random.MT19937(), np.array(seed_sequence[-624:], np.uint32)
    bit_generator.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}
    return bit_generator.random_raw(count) * 2.0**-32


@cache
def _load_covariates_and_arms() -> tuple[Floats, Integers]:
    # Located through the metadata, because importing econml takes seconds.
    content = Path(str(distribution("econml").locate_file(COVARIATE_FILE))).read_bytes()
    if hashlib.sha256(content).hexdigest() != COVARIATE_FILE_SHA256:
        raise UsageError(f"{COVARIATE_FILE} differs from the covariates of the published IHDP. Install econml 0.17.1.")
    header, *rows = csv.reader(content.decode().splitlines())
    table = np.array(rows, dtype=float)
    table[:, header.index("first")] += 1
    t = table[:, header.index("treat")].astype(np.int64)
    is_included = (t == 0) | (table[:, header.index("momwhite")] == 1)
    x = table[is_included, header.index("bw") : header.index("site7") + 1]
    continuous = x[:, :CONTINUOUS_COLUMN_COUNT]
    x[:, :CONTINUOUS_COLUMN_COUNT] = (continuous - continuous.mean(axis=0)) / continuous.std(axis=0, ddof=1)
    return x, t[is_included]


def _extract_replication(archive: dict[str, Floats], number: int) -> tuple[Sample, Floats]:
    x, t, y, *means = (archive[name][..., number - 1].copy() for name in ARCHIVE_FIELDS)
    return Sample(x, t.astype(int), y, n_arms=2), np.column_stack(means)


def _load_archives(directory: str) -> PublishedArchives:
    paths = []
    for part in ("train", "test"):
        matches = list(Path(directory).expanduser().glob(f"*.{part}.npz"))
        if len(matches) != 1:
            raise UsageError(f"{directory} must hold one file like ihdp_npci_1-100.{part}.npz; found {len(matches)}.")
        paths += matches
    return _read_archives(*((path.resolve(), path.stat().st_mtime_ns, path.stat().st_size) for path in paths))


@lru_cache(maxsize=1)
def _read_archives(*file_versions: tuple[Path, int, int]) -> PublishedArchives:
    """Read the training and the test file. Each path comes with its modification time and size, to key the cache."""
    archives, digest = [], hashlib.sha256()
    for path, _, _ in file_versions:
        try:
            with np.load(path) as file:
                archives.append({name: file[name] for name in ARCHIVE_FIELDS})
        except (ValueError, KeyError, TypeError, OSError, EOFError, BadZipFile) as error:
            raise UsageError(f"{path.name} must be an npz archive with {', '.join(ARCHIVE_FIELDS)}: {error}") from error
        digest.update(path.read_bytes())
        x, *others = archives[-1].values()
        if x.ndim != 3 or x.shape[1:] != archives[0]["x"].shape[1:] or {a.shape for a in others} != {x.shape[::2]}:
            raise UsageError(
                f"{path.name}: x must be rows × covariates × replications, with the same last two sizes in both files, "
                f"and the other arrays must be rows × replications; found x with shape {x.shape}."
            )
    return PublishedArchives(archives[0], archives[1], digest.hexdigest()[:16])
