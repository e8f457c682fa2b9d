"""A hidden Markov model with Gaussian emissions, under hmmlearn's names."""

from __future__ import annotations

import logging
import math
from typing import Any

import numpy as np

from .. import _native
from .._estimator import Estimator, as_count, as_seed, not_fitted
from .._settings import parse_devices
from ..errors import InputError
from . import _arrays
from ._monitor import ConvergenceMonitor, Listener
from ._recursions import as_lengths

_log = logging.getLogger("isokern.hmm")

# By letter, in the order of the C API's bits and arrays.
_PARTS = {"s": "startprob_", "t": "transmat_", "m": "means_", "c": "_covars_"}
_DEFAULT_COVARS_PRIOR = 1e-2


def _bits(letters: Any) -> int:
    return sum(1 << bit for bit, letter in enumerate(_PARTS) if letter in letters)


def _seed(random_state: Any) -> int:
    """None draws from NumPy's global generator, as in scikit-learn."""
    if random_state is None or random_state is np.random:
        return int.from_bytes(np.random.bytes(8), "little")
    return as_seed(random_state)


class GaussianHMM(Estimator):
    """Stands in for `hmmlearn.hmm.GaussianHMM`, whose arguments and attributes it has.

    Unless `means_` is given as a start, `fit` first searches for one, and `n_iter` bounds only the
    EM that follows. A row of NaN is a missing observation. Three arguments are new:

    lags     each state's mean is also linear in this many earlier rows, by `coefs_[K, lags, d, d]`
    devices  where to work, by default the CPU; several devices share whole sequences
    n_init   the starts that the search tries, by default 2 to 10 by the size of the model
    """

    startprob_: np.ndarray
    transmat_: np.ndarray
    means_: np.ndarray
    coefs_: np.ndarray
    n_features: int

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = 1e-3,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = _DEFAULT_COVARS_PRIOR,
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        lags: int = 0,
        devices: Any = None,
        n_init: int | None = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.min_covar = min_covar
        self.startprob_prior, self.transmat_prior = startprob_prior, transmat_prior
        self.means_prior, self.means_weight = means_prior, means_weight
        self.covars_prior, self.covars_weight = covars_prior, covars_weight
        self.algorithm, self.random_state = algorithm, random_state
        self.n_iter, self.tol, self.verbose = n_iter, tol, verbose
        self.params, self.init_params, self.implementation = params, init_params, implementation
        self.lags, self.devices, self.n_init = lags, devices, n_init
        self.monitor_ = ConvergenceMonitor(tol, n_iter, verbose)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(None, TargetTags(required=False), input_tags=InputTags(allow_nan=True))

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, name) for name in _PARTS.values())

    @property
    def covars_(self) -> np.ndarray:
        """Every state's whole matrix. Assign it in the shape that `covariance_type` has."""
        kind, stored = self.covariance_type, self._covars_
        if kind == "full":
            return stored
        d = self._features() if kind == "spherical" else stored.shape[-1]
        each = _arrays.each_states_covariance(stored, kind, self.n_components, d)
        return each if kind == "tied" else each[:, :, None] * np.eye(d)

    @covars_.setter
    def covars_(self, value: Any) -> None:
        self._covars_ = _arrays.checked_covariances(value, self.covariance_type, self.n_components)

    # ---- Fitting ----

    def fit(self, X: Any, lengths: Any = None) -> GaussianHMM:
        """Fit `X[steps, features]`, in which `lengths` packs sequences, by EM."""
        if type(self.monitor_) is ConvergenceMonitor:
            self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        self.monitor_._reset()
        self._fit(X, lengths, as_count("n_iter", self.n_iter, 63))
        return self

    def _init(self, X: Any, lengths: Any = None) -> None:
        """Set the parameters to a start, with no iteration."""
        self._fit(X, None if np.ndim(lengths) == 0 else lengths, 0)

    def _fit(self, X: Any, lengths: Any, iterations: int) -> None:
        data = self._data(X, lengths)
        d = data[0].shape[1]
        if getattr(self, "n_features", d) != d:
            raise InputError(f"X has {d} features, but the model has {self.n_features}")
        present = [letter for letter, name in _PARTS.items() if hasattr(self, name)]
        given = [letter for letter in present if letter not in self.init_params]
        sizes, arrays = self._model(d, given)
        for letter in (letter for letter in present if letter not in given):
            message = "%s is set, but will be overwritten because init_params has %r"
            _log.warning(message, _PARTS[letter].lstrip("_"), letter)
        free = sum(n for letter, n in self._parameter_counts(d).items() if letter in self.params)
        if data[0].size < free:
            message = "%d values are too few for %d free parameters: expect a degenerate solution"
            _log.warning(message, data[0].size, free)
        _native.hmm_gaussian_fit(
            sizes,
            arrays,
            *data,
            Listener(self.monitor_, self.verbose),
            given=_bits(given),
            fixed=_bits(_PARTS.keys() - set(self.params)),
            iterations=iterations,
            tol=-math.inf,  # the monitor decides
            starts=as_count("n_init", self.n_init or 0, 31),
            seed=0 if "m" in given else _seed(self.random_state),
            min_covariance=self.min_covar,
            **self._priors(d),
        )
        self.startprob_, self.transmat_, self.means_, covariances, self.coefs_ = arrays
        self._covars_ = covariances[0].copy() if self.covariance_type == "tied" else covariances
        self.n_features = d

    def _priors(self, d: int) -> dict[str, Any]:
        states = self.n_components
        priors: dict[str, Any] = {
            key: _arrays.spread(name, getattr(self, name), shape)
            for key, name, shape in (
                ("start_prior", "startprob_prior", (states,)),
                ("transition_prior", "transmat_prior", (states, states)),
                ("means_prior", "means_prior", (states, d)),
                ("means_weight", "means_weight", (states, 1)),
            )
        }
        if np.ndim(self.covars_prior) or self.covars_prior != _DEFAULT_COVARS_PRIOR:
            shape = _arrays.covariance_shape(self.covariance_type, states, d)
            priors["covariances_prior"] = _arrays.spread("covars_prior", self.covars_prior, shape)
        weight = _arrays.spread("covars_weight", self.covars_weight, (1,))
        return {**priors, "covariances_weight": weight[0]}

    # ---- Using a model ----

    def score(self, X: Any, lengths: Any = None) -> float:
        """The log likelihood of all the sequences."""
        return float(_native.hmm_gaussian_score(*self._check(), *self._data(X, lengths), None))

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, np.ndarray]:
        """The log likelihood, and each row's posterior probabilities of the states."""
        model, data = self._check(), self._data(X, lengths)
        posteriors = np.empty((len(data[0]), self.n_components))
        return _native.hmm_gaussian_score(*model, *data, posteriors), posteriors

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Each row's posterior probabilities of the states."""
        return self.score_samples(X, lengths)[1]

    def decode(
        self, X: Any, lengths: Any = None, algorithm: str | None = None
    ) -> tuple[float, np.ndarray]:
        """The log probability of the most likely path, and that path. With "map", the sum of each
        row's largest posterior, and the states that have them."""
        if _arrays.one_of("algorithm", algorithm or self.algorithm, ("viterbi", "map")):
            posteriors = self.predict_proba(X, lengths)
            return float(posteriors.max(1).sum()), posteriors.argmax(1)
        model, data = self._check(), self._data(X, lengths)
        path = np.empty(len(data[0]), np.int64)
        return _native.hmm_gaussian_decode(*model, *data, path), path

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        """Each row's state, by `algorithm`."""
        return self.decode(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One sequence and its states, of which the first is `currstate` if that is given."""
        model, steps = self._check(), as_count("n_samples", n_samples, 63)
        first = -1 if currstate is None else as_count("currstate", currstate, 31)
        seed = _seed(self.random_state if random_state is None else random_state)
        rows, states = np.empty((steps, self.n_features)), np.empty(steps, np.int64)
        _native.hmm_gaussian_sample(*model, seed, first, steps, rows, states)
        return rows, states

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        return -2 * self.score(X, lengths) + 2 * sum(self._get_n_fit_scalars_per_param().values())

    def bic(self, X: Any, lengths: Any = None) -> float:
        """The Bayesian information criterion, which counts only the rows that are scored."""
        score, (rows, lengths, _) = self.score(X, lengths), self._data(X, lengths)
        # A row is scored if more than `lags` rows have passed since a gap or its sequence's start.
        steps = np.arange(len(rows))
        gaps = np.maximum.accumulate(np.where(np.isnan(rows[:, 0]), steps + 1, 0))
        since = np.maximum(gaps, np.repeat(lengths.cumsum() - lengths, lengths))
        scored = max(int(np.count_nonzero(steps - since >= self.lags)), 1)
        return -2 * score + math.log(scored) * sum(self._get_n_fit_scalars_per_param().values())

    def get_stationary_distribution(self) -> np.ndarray:
        """A distribution of the states that `transmat_` leaves as it is."""
        if not hasattr(self, "transmat_"):
            raise not_fitted(self)
        states = self.n_components
        matrix = _arrays.shaped("transmat_", self.transmat_, (states, states))
        system = np.vstack([matrix.T - np.eye(states), np.ones(states)])
        found = np.linalg.lstsq(system, np.eye(states + 1)[-1], rcond=None)[0].clip(0)
        return np.asarray(found / found.sum())

    # ---- The C API's arguments ----

    def _features(self) -> int:
        if not hasattr(self, "means_"):
            return self.n_features
        if len(shape := np.shape(self.means_)) != 2:
            raise InputError(
                f"means_ has shape {list(shape)}, but must be [n_components, features]"
            )
        return int(shape[1])

    def _parameter_counts(self, d: int) -> dict[str, int]:
        k, triangle = self.n_components, d * (d + 1) // 2
        covariances = {"spherical": k, "diag": k * d, "full": k * triangle, "tied": triangle}
        means = k * d * (1 + self.lags * d)
        return {"s": k - 1, "t": k * (k - 1), "m": means, "c": covariances[self.covariance_type]}

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._parameter_counts(self._features())

    def _data(self, X: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray, list[str]]:
        rows = _arrays.as_rows(X)
        return rows, as_lengths(lengths, len(rows)), parse_devices(self.devices)

    def _model(self, d: int, letters: Any) -> tuple[list[int], list[np.ndarray]]:
        """The sizes, and new arrays with the parts that these letters name."""
        kind = self.covariance_type
        code = _arrays.one_of("covariance_type", kind, _arrays.COVARIANCE_TYPES)
        _arrays.one_of("implementation", self.implementation, ("log", "scaling"))
        k, lags = as_count("n_components", self.n_components, 31), as_count("lags", self.lags, 31)
        if not 1 <= k <= _native.HMM_MAX_STATES:
            raise InputError(f"n_components is {k}, but must be 1 to {_native.HMM_MAX_STATES}")
        if not 1 <= d * (lags + 1) <= _native.HMM_MAX_WINDOW:
            limit = f"features * (lags + 1) must be 1 to {_native.HMM_MAX_WINDOW}"
            raise InputError(f"there are {d} features and {lags} lags, but {limit}")
        shapes = (k,), (k, k), (k, d), _arrays.covariance_shape(kind, k, d), (k, lags, d, d)
        arrays = [np.zeros(shape) for shape in shapes]
        for index, (letter, name) in enumerate(_PARTS.items()):
            if letter == "c" and letter in letters:
                arrays[index] = _arrays.each_states_covariance(self._covars_, kind, k, d)
            elif letter in letters:
                arrays[index] = _arrays.shaped(name, getattr(self, name), shapes[index])
        if lags and "m" in letters and np.size(getattr(self, "coefs_", ())):
            arrays[-1] = _arrays.shaped("coefs_", self.coefs_, shapes[-1])
        return [k, d, lags, code], arrays

    def _check(self) -> tuple[list[int], list[np.ndarray]]:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(self)
        self.n_features = self._features()
        return self._model(self.n_features, _PARTS)
