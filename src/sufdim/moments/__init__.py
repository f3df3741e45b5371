"""Blocks of rows become slices, mergeable sums, and standardized moments."""

lazy from sufdim.moments.accumulation import AccumulationPlan, accumulate_moments, make_initial_plan
lazy from sufdim.moments.coordinates import (
    AffineCoordinates,
    Whitening,
    compute_component_signs,
    project_rows,
    report_constant_columns,
)
lazy from sufdim.moments.partitions import (
    DistinctValueSlicer,
    MultiResponseSlices,
    Partition,
    ResponseSubset,
    SampleSlicer,
    StratifiedSlices,
    check_stratum_count,
    list_slice_sets,
    partition_response,
    split_indices_by_code,
)
lazy from sufdim.moments.passes import (
    add_residual_moments,
    compute_whitened_moments,
    fit_whitening,
    summarize_sample,
)
lazy from sufdim.moments.products import compute_scatter
lazy from sufdim.moments.shrinkage import (
    CenteredRows,
    ShrinkageAmount,
    iterate_index_blocks,
    validate_shrinkage,
)
lazy from sufdim.moments.slicing import (
    DEFAULT_SLICE_COUNT,
    MAX_SLICES,
    MIN_SLICE_ROWS,
    UNSLICED,
    Slices,
    Slicing,
    count_unique_values,
)
lazy from sufdim.moments.slopes import accumulate_slope_sums, compute_slice_slopes
lazy from sufdim.moments.standardized import (
    StandardizedMoments,
    standardize_moments,
    unwrap_moment,
)
lazy from sufdim.moments.summary import (
    WhitenedMoments,
    check_response_supported,
    find_response_error,
)
lazy from sufdim.moments.sums import (
    Moments,
    RequiredMoments,
    ResponseSums,
    compute_mean_and_covariance,
)
lazy from sufdim.moments.whitening import EPSILON, CovarianceSpectrum

__all__ = [
    "DEFAULT_SLICE_COUNT",
    "EPSILON",
    "MAX_SLICES",
    "MIN_SLICE_ROWS",
    "UNSLICED",
    "AccumulationPlan",
    "AffineCoordinates",
    "CenteredRows",
    "CovarianceSpectrum",
    "DistinctValueSlicer",
    "Moments",
    "MultiResponseSlices",
    "Partition",
    "RequiredMoments",
    "ResponseSubset",
    "ResponseSums",
    "SampleSlicer",
    "ShrinkageAmount",
    "Slices",
    "Slicing",
    "StandardizedMoments",
    "StratifiedSlices",
    "WhitenedMoments",
    "Whitening",
    "accumulate_moments",
    "accumulate_slope_sums",
    "add_residual_moments",
    "check_response_supported",
    "check_stratum_count",
    "compute_component_signs",
    "compute_mean_and_covariance",
    "compute_scatter",
    "compute_slice_slopes",
    "compute_whitened_moments",
    "count_unique_values",
    "find_response_error",
    "fit_whitening",
    "iterate_index_blocks",
    "list_slice_sets",
    "make_initial_plan",
    "partition_response",
    "project_rows",
    "report_constant_columns",
    "split_indices_by_code",
    "standardize_moments",
    "summarize_sample",
    "unwrap_moment",
    "validate_shrinkage",
]
