"""Validation of the parameters that several procedures share."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

from sufdim.utils.errors import InputError

# Derived: with fewer resamples, no p-value or quantile reaches a 5% tail.
MIN_RESAMPLES = 19
MAX_RESAMPLES = 100_000


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return `value` if it is an integer from `minimum` to `maximum`."""
    if (integer := _convert_integer(value)) is not None and minimum <= integer <= maximum:
        return integer
    raise InputError("invalid_integer", name=name, value=value, minimum=minimum, maximum=maximum)


def validate_n_components(value: object) -> int | None:
    """Return n_components, or None for "auto"."""
    if (integer := _convert_integer(value)) is not None and integer >= 1:
        return integer
    if isinstance(value, str) and value == "auto":
        return None
    raise InputError("invalid_n_components", value=value)


def validate_resample_count(name: str, value: object) -> int:
    """Return a number of resamples or permutations."""
    return validate_integer(name, value, MIN_RESAMPLES, MAX_RESAMPLES)


def validate_probability(name: str, value: object) -> float:
    """Return `value` if it lies strictly between 0 and 1."""
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise InputError("invalid_probability", name=name, value=value)


def validate_choice[T: str](name: str, value: object, choices: Collection[T]) -> T:
    """Return the member of `choices` that equals `value`."""
    for choice in choices:
        if isinstance(value, str) and value == choice:
            return choice
    raise InputError("invalid_choice", name=name, value=value, choices=tuple(choices))


def validate_random_state(value: object) -> int:
    """Return an integer seed: `value` itself, or one drawn from a generator or from entropy."""
    if (seed := _convert_integer(value)) is not None and seed >= 0:
        return seed
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return int.from_bytes(value.bytes(4))
    if value is None:
        return validate_random_state(np.random.default_rng())
    raise InputError("invalid_random_state", value=value)


def _convert_integer(value: object) -> int | None:
    if isinstance(value, (bool, str)):
        return None
    return int(value) if isinstance(value, (int, Integral)) else None  # int is faster to check
