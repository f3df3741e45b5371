"""Pools as versioned JSON. The keys here are the file format, whatever the names in the code."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from sufdim.data import RowCount, check_weight_scale
from sufdim.moments import AffineCoordinates, Moments, RequiredMoments, ResponseSums, Slicing
from sufdim.streaming.bins import BinnedMoments, ExtremeValueCounts
from sufdim.streaming.disclosure import protect_rows
from sufdim.streaming.pool import MomentPool, PoolLayout, PoolRequest
from sufdim.utils.errors import InputError
from sufdim.utils.files import PathLike
from sufdim.utils.results import to_json_value
from sufdim.utils.serialization import FileFormat, read_stored_array
from sufdim.utils.types import FloatArray
from sufdim.utils.validation import validate_integer

FORMAT = FileFormat("sufdim moments", 1)
MOMENT_KEYS = {
    "slice_means": RequiredMoments.SLICE_MEANS,
    "slice_spreads": RequiredMoments.SLICE_COVARIANCES,
    "slope": RequiredMoments.SLOPE,
    "curvature": RequiredMoments.CURVATURE,
    "residual_curvature": RequiredMoments.RESIDUAL_CURVATURE,
}
# Derived: a product of two such numbers, summed over rows, is still finite.
MAX_STORED_MAGNITUDE = 1e140
MAX_STORED_ROWS = 2**53
# Derived: identities between sums hold to 1e-10, or worse after a change of coordinates.
CONSISTENCY_RTOL = 1e-6


def save_pool(pool: MomentPool, path: PathLike, min_rows: int) -> None:
    """Write a pool in which no sum is over fewer than `min_rows` rows."""
    min_rows = validate_integer("min_rows", min_rows, 0, MAX_STORED_ROWS)
    layout, coordinates = pool.layout, pool.totals.coordinates
    labels = [*(layout.classes or ()), *(layout.levels or ()), *sum(pool.strata, ())]
    for label in to_json_value(labels):
        if not isinstance(label, str | int | float):
            raise InputError("unsupported_label", value=label)
    required = layout.request.required_moments
    document = {
        "moments": [key for key, moment in MOMENT_KEYS.items() if moment in required],
        "slice_edges": layout.request.edges and list(map(repr, layout.request.edges)),  # may be inf
        "n_slices": layout.request.n_slices,
        "predictors": layout.labels,
        "single_precision": layout.is_float32,
        "response_precision": layout.response_precision,
        "classes": layout.classes,
        "levels": layout.levels,
        "frame": {
            "origin": coordinates.origin,
            "basis": coordinates.basis,
            "inverse": coordinates.inverse,
        },
        "groups": [
            {
                "given": key,
                "responses": [
                    _serialize_bins(protect_rows(b, layout, min_rows)) for b in responses
                ],
            }
            for key, responses in pool.strata.items()
        ],
    }
    FORMAT.write(path, document)


def load_pool(path: PathLike) -> MomentPool:
    """Read a pool, checking every part."""
    with np.errstate(all="ignore"):  # a check fails on any overflow
        return FORMAT.read(path, _parse_pool)


def _serialize_bins(bins: BinnedMoments) -> dict[str, Any]:
    sums, count, y = bins.moments, bins.moments.count, bins.moments.response
    return {
        "weights": {
            "sum": count.total_weight,
            "squares": count.squared_weight_sum,
            "whole": int(count.is_frequency_weighted),
            "frequency": int(count.is_frequency_weighted),
        },
        "products": sums.products,
        "positions": bins.positions,
        "rows": bins.row_counts,
        "single": bins.is_single_valued.astype(int),
        "cell_sums": sums.slice_sums,
        "cell_products": sums.slice_products,
        "response": y
        and {
            "squares": y.squares,
            "cross": y.cross,
            "products": y.products,
            "origin": sums.response_origin,
        },
        "cubes": bins.third_moments,
    }


def _check_field(condition: object, key: str) -> None:
    if not condition:
        raise InputError("damaged_moments", key=key)


def _read_array(part: dict[str, Any], key: str, *shape: int) -> FloatArray:
    values = read_stored_array(part, key, shape)
    _check_field((abs(values) <= MAX_STORED_MAGNITUDE).all(), key)
    return values


def _read_labels(
    part: dict[str, Any], key: str, kind: Any = str | int | float
) -> tuple[Any, ...] | None:
    values: Iterable[Any] | None = part[key]
    if values is None:
        return None
    _check_field(isinstance(values, list), key)
    _check_field(all(isinstance(value, kind) and value == value for value in values), key)
    return tuple(values)


def _parse_pool(document: dict[str, Any]) -> MomentPool:
    layout, stored = _parse_layout(document), document["frame"]
    p = layout.n_columns
    coordinates = AffineCoordinates(_read_array(stored, "origin", p))
    if (stored["basis"], stored["inverse"]) != (None, None):
        basis, inverse = (_read_array(stored, key, p, p) for key in ("basis", "inverse"))
        _check_field(np.allclose(inverse @ basis, np.eye(p), atol=1e-4), "frame")
        coordinates = AffineCoordinates(coordinates.origin, basis, inverse)
    strata = {
        _read_labels(stratum, "given") or (): tuple(
            _parse_bins(entry, coordinates, layout) for entry in stratum["responses"]
        )
        for stratum in document["groups"]
    }
    shapes = {(len(key), len(responses)) for key, responses in strata.items()}
    _check_field(len(strata) == len(document["groups"]) and len(shapes) == 1, "groups")
    _check_field(layout.n_responses, "responses")
    return MomentPool(layout, strata)


def _parse_layout(document: dict[str, Any]) -> PoolLayout:
    required = reduce(or_, (MOMENT_KEYS[key] for key in document["moments"]))
    edges = document["slice_edges"]
    slicing = Slicing(document["n_slices"] or "auto", edges and [float(edge) for edge in edges])
    layout = PoolLayout(
        PoolRequest.from_requirements(required, slicing),
        _read_labels(document, "predictors", str),
        _read_labels(document, "single_precision", bool) or (),
        len(document["groups"][0]["responses"]),
        float(_read_array(document, "response_precision")),
        _read_labels(document, "classes"),
        _read_labels(document, "levels"),
    )
    _check_field(len(layout.labels or layout.is_float32) == layout.n_columns > 0, "predictors")
    _check_field(0 <= layout.response_precision < 1, "response_precision")
    if layout.classes is not None:
        known = set(layout.classes).intersection(layout.levels or layout.classes)
        _check_field(len(known) == len(layout.classes) > 0, "classes")
    return layout


def _parse_bins(
    entry: dict[str, Any], coordinates: AffineCoordinates, layout: PoolLayout
) -> BinnedMoments:
    width, bin_count, stored = layout.n_columns + 1, len(entry["positions"]), layout.stored_moments
    matrix = (width, width)
    row_counts = _read_array(entry, "rows", bin_count)
    is_count = (row_counts >= 1) & (row_counts % 1 == 0)
    _check_field(is_count.all() and 0 < row_counts.sum() <= MAX_STORED_ROWS, "rows")
    bin_sums = _read_array(entry, "cell_sums", bin_count, width)
    _check_field((bin_sums[:, 0] > 0).all(), "cell_sums")
    bin_products = response = third_moments = None
    origin = 0.0
    if RequiredMoments.SLICE_COVARIANCES in stored:
        bin_products = _read_array(entry, "cell_products", bin_count, *matrix)
    if stored.has_numeric_response:
        y = entry["response"]
        products = (
            _read_array(y, "products", *matrix) if RequiredMoments.CURVATURE in stored else None
        )
        response = ResponseSums(_read_array(y, "squares"), _read_array(y, "cross", width), products)
        origin = float(_read_array(y, "origin"))
    if RequiredMoments.RESIDUAL_CURVATURE in stored:
        third_moments = _read_array(entry, "cubes", width, *matrix)
    count = _parse_count(entry["weights"], row_counts, bin_sums[:, 0])
    products = _read_array(entry, "products", *matrix)
    bins = BinnedMoments(
        Moments(coordinates, count, products, bin_sums, bin_products, response, origin),
        _read_array(entry, "positions", bin_count),
        row_counts.astype(np.int64),
        _read_array(entry, "single", bin_count) > 0,
        third_moments,
        ExtremeValueCounts.from_unknown_rows(bin_count, width),
    )
    fixed = layout.fixed_slices
    is_known = fixed is None or np.isin(bins.positions, np.arange(len(fixed))).all()
    _check_field(is_known and (np.diff(bins.positions) > 0).all(), "positions")
    _check_sums(bins)
    return bins


def _parse_count(stored: dict[str, Any], row_counts: FloatArray, weights: FloatArray) -> RowCount:
    n_rows, total = int(row_counts.sum()), float(_read_array(stored, "sum"))
    squares, slack = float(read_stored_array(stored, "squares", ())), 1 + CONSISTENCY_RTOL
    _check_field(np.isclose(weights.sum(), total, rtol=CONSISTENCY_RTOL, atol=0), "weights")
    _check_field(total**2 / n_rows / slack <= squares <= total**2 * slack, "weights")
    # Files without "frequency" only record that the weights were integers, as survey weights are.
    is_frequency = bool(_read_array(stored, "whole")) and total == n_rows == squares
    if "frequency" in stored:
        is_frequency = bool(_read_array(stored, "frequency"))
    min_weight = 1.0 if is_frequency else max(float((weights / row_counts).min()), 1e-100 * total)
    count = RowCount(n_rows, total, squares, is_frequency, min_weight)
    check_weight_scale(count)
    return count


def _check_sums(bins: BinnedMoments) -> None:
    """Refuse sums that no rows can have: they add up, and obey the Cauchy-Schwarz inequality."""
    sums = bins.moments
    norms = np.sqrt(np.abs(sums.products.diagonal()))
    if sums.coordinates.basis is not None:  # rounding is relative to the largest mixed column
        norms = np.full_like(norms, norms.max())
    norms = np.maximum(norms, 1 / MAX_STORED_MAGNITUDE)
    scale = np.outer(norms, norms)
    products = sums.products / scale
    _check_field(abs(products - products.T).max() <= CONSISTENCY_RTOL, "products")
    _check_field(np.linalg.eigvalsh(products)[0] >= -CONSISTENCY_RTOL, "products")
    for key, parts in [("cell_sums", sums.slice_sums), ("cell_products", sums.slice_products)]:
        if parts is not None:
            parts = parts.reshape(len(parts), -1, len(norms))
            parts = parts / scale[: parts.shape[1]]
            error = abs(parts.sum(axis=0) - products[: parts.shape[1]]).max()
            if not (error <= CONSISTENCY_RTOL and abs(parts).max() <= 1 + CONSISTENCY_RTOL):
                raise InputError("damaged_moments.sums", key=key)
    # No row's |v| exceeds norms over the root of its weight; rows may be far lighter than bins.
    row_bound = 1 / (CONSISTENCY_RTOL * sums.count.min_weight**0.5)
    if (y := sums.response) is not None:
        _check_field(y.squares >= 0, "response")
        rounding = CONSISTENCY_RTOL * abs(sums.response_origin) * norms[0]
        y_norm = float(np.sqrt(y.squares) * (1 + CONSISTENCY_RTOL) + rounding)
        _check_field((abs(y.cross) <= y_norm * norms).all(), "response")
        if y.products is not None:
            _check_field((abs(y.products) <= y_norm * scale * row_bound).all(), "response")
            error = abs(y.products[0] - y.cross) / norms
            _check_field((error <= CONSISTENCY_RTOL * y_norm).all(), "response")
    if bins.third_moments is not None:
        third = bins.third_moments / scale / norms[:, None, None]
        _check_field(abs(third).max() <= row_bound, "cubes")
        _check_field(abs(third[0] * norms[0] - products).max() <= CONSISTENCY_RTOL, "cubes")
