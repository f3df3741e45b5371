"""The one rule for dependent rows: copies, replicates, series and subjects become clusters."""

from dataclasses import replace

import numpy as np

from sufdim.data.duplicates import find_duplicate_rows
from sufdim.data.predictors import PredictorMatrix
from sufdim.data.sample import Response, Sample, take_optional
from sufdim.data.serial import find_serial_blocks
from sufdim.data.subjects import find_subjects
from sufdim.utils.errors import Finding
from sufdim.utils.types import IntArray


def detect_clusters(sample: Sample) -> tuple[Sample, list[Finding]]:
    """Return the sample with its dependent rows in clusters, and a finding on what was assumed.

    Clusters that the user gave are kept, and frequency weights declare the rows independent.
    """
    if sample.clusters is not None or sample.weight_type == "frequency":
        return sample, []
    key, clusters = "copied_rows.clustered", sample.find_copies()
    replicates = find_duplicate_rows(sample.predictors.columns)
    # One repeated point is a design's center or the rows that were wholly imputed, not a specimen.
    if replicates is not None and np.count_nonzero(np.bincount(replicates) > 1) < 2:
        replicates = None
    if replicates is not None and (clusters is None or replicates.max() < clusters.max()):
        key, clusters = "dependent_rows.replicates", replicates
    blocks = _find_blocks(
        sample.predictors, sample.response, sample.strata, clusters, sample.row_numbers
    )
    if blocks is not None:
        key, clusters = "dependent_rows.serial", blocks
    elif clusters is None:
        key, clusters = "dependent_rows.subjects", find_subjects(sample.predictors)
    if clusters is None:
        return sample, []
    finding = Finding(key, n_rows=sample.n_rows, n_clusters=int(clusters.max()) + 1)
    return replace(sample, clusters=clusters, is_serial=blocks is not None), [finding]


def detect_predictor_clusters(
    predictors: PredictorMatrix, strata: IntArray | None = None
) -> IntArray | None:
    """Apply the same rule to predictors without a response, and return cluster codes or None."""
    clusters = find_duplicate_rows(predictors.columns)
    blocks = _find_blocks(predictors, None, strata, clusters, None)
    if blocks is not None:
        return blocks
    return find_subjects(predictors) if clusters is None else clusters


def _find_blocks(
    predictors: PredictorMatrix,
    response: Response | None,
    strata: IntArray | None,
    clusters: IntArray | None,
    row_numbers: IntArray | None,
) -> IntArray | None:
    """Find serial blocks among the first rows of the `clusters`, in the order of the input."""
    if clusters is None and (row_numbers is None or (np.diff(row_numbers) > 0).all()):
        return find_serial_blocks(predictors, response, strata)
    indices = np.arange(predictors.n_rows)
    codes = indices if clusters is None else clusters
    order = indices if row_numbers is None else row_numbers.argsort(kind="stable")
    first = order[np.sort(np.unique(codes[order], return_index=True)[1])]
    blocks = find_serial_blocks(
        predictors.subset(first), response and response.take(first), take_optional(strata, first)
    )
    return None if blocks is None else blocks[codes[first].argsort()][codes]
