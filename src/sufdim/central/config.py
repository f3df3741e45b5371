"""The constants of the estimator, each with the reason for its value.

"Derived" values follow from the stated argument and "conventional" ones from common practice.
"Budget" values trade time or memory for detail. "Calibrated" values were set by simulation, and the
named module of `benchmarks` measures their effect. Log evidence is in natural units.
"""

# Limits and work sizes (budget)
MAX_DIMENSION = 8
MAX_STRATA = 50
MAX_WHITENED_PREDICTORS = 2_000
MAX_FULL_SEARCH_ROWS = 3_000  # up to here no subsample is drawn, so the seed has no effect
SEARCH_ROWS = 2_000
SEARCH_ROWS_PER_PREDICTOR = 20
STAGE_GROWTH = 6  # the factor between the row counts of successive fits
PILOT_ROWS = 1_024  # for the Fourier search and the attenuation penalty
BLOCK_ROWS = 4_096
MAX_CACHE_BLOCK_VALUES = 40_000  # a few temporary arrays of this size fit in a level 2 cache
LARGE_SAMPLE_ROWS = 32_768  # the most rows for a step that needs no more precision
HUGE_SAMPLE_ROWS = 100_000  # above this, such a step first draws a subsample
CORESET_ROWS = 4_000  # derived: these give a variance to about 3%
CORESET_ROWS_PER_UNKNOWN = 20  # derived: these inflate the inverse of the information by 5%
TAIL_ROWS = 300  # a coreset keeps all of this many rows with the most extreme indices
MAX_CACHED_VALUES = 2e7
MAX_CURVE_ROWS = 72_000
MAX_CURVES = 20
CV_ROW_RANGE = (4_000, 12_000)  # of the limit per fold and role, which is a fifth of the rows
MAX_SEARCH_RANK = 64  # above this, starts are sought in a subspace of the predictors
START_COLUMN_COUNT = 12  # the single predictors in that subspace
SCREENED_COLUMN_COUNTS = {True: 32, False: 64}  # by whether a last fit can use all predictors
MAX_VARIATES = 12
MAX_FEATURE_CLASSES = 40
MAX_MULTINOMIAL_CLASSES = 6
MAX_GRADES = 16  # derived: 16 even grades keep over 98% of the information on a normal mean
MAX_STRATUM_TERMS = 60
MAX_UNKNOWNS = 1_200

# Rows
# Conventional: survey practice trims weights at a small multiple of a high quantile.
MAX_WEIGHT_RATIO = 5.0
WINSOR_LEVEL = 0.02
# Conventional: up to this proportion of rows is set aside, if they are this many standard
# deviations out.
MAX_OUTLIER_PROPORTION = 0.03
MAX_PLAUSIBLE_DEVIATION = 100.0
MAX_MODE_PROPORTION = 0.6  # conventional: a predictor with a more common value is not screened

# Conventional: a value over three standard deviations from its mean is rare.
MIN_RARE_SQUARE = 9.0
# Conventional: the size and the penalty of the regression whose errors give the design effect.
MAX_DESIGN_EFFECT_TERMS = 400
DESIGN_EFFECT_RIDGE = 0.01
DESIGN_EFFECT_FOLDS = 8
# Calibrated (benchmarks.clusters): independent AR(0.95) series rarely reach this R² there.
MIN_PREDICTABLE_FRACTION = 0.1

# Basis functions (calibrated: accuracy, real_tables)
# The counts are by dimension, at REFERENCE_SIZE rows. They grow with the fifth root of the sample
# size, which is the optimal rate for a twice differentiable link, up to MAX_BASIS_GROWTH.
REFERENCE_SIZE = 500
MAX_BASIS_GROWTH = 2.0
# A fit to more rows keeps its basis, unless a new one is this much larger and the effective number
# of terms in some group has reached this proportion of them.
MIN_BASIS_GAIN = 1.3
MIN_BASIS_SATURATION = 0.6
LINK_SPLINE_COUNTS = (0, 14, 11, 8, 6)
LINK_RADIAL_COUNTS = (0, 0, 20, 24, 24)
COARSE_SPLINE_COUNT = 5
CURVE_SPLINE_COUNT = 9
SMOOTHER_SPLINE_COUNT = 9
SMOOTHER_RADIAL_COUNTS = (0, 0, 24, 40, 50)
SMOOTHER_RIDGES = (1e-3, 0.03)  # for splines, and for other nonlinear terms
KNOT_GRID_WEIGHT = 0.35  # knots lie this far from the quantiles towards an even grid
RADIAL_LATTICE_SPACING = 0.25
RADIAL_INNER_PROPORTION = 0.95  # of the rows, among which the centers lie
RADIAL_WIDTH_FACTOR = 1.3  # times the covering radius of the centers

# Families (calibrated: accuracy)
RESOLUTION = 3e-3  # no residual counts as smaller than this fraction of the response's spread
MIN_FEATURE_VARIANCE = 0.01  # the same floor for features, so that an exact one masks no other
OUTLIER_DENSITY = 2e-4  # the probability of a gross outlier per e-fold of distance
LABEL_NOISE_PROBABILITY = 4e-3
MAX_NOISE_COMPONENTS = 3
MIN_COMPONENT_WIDTH = 0.15  # relative to the mixture; a narrower one could collapse on a few rows
MIN_ATOM_PROPORTION = 0.05
MIN_ATOM_ROWS = 5
MAX_TIE_PROBABILITY = 0.1  # above this, or below MIN_CONTINUOUS_VALUES, a response is ordinal
MIN_CONTINUOUS_VALUES = 12
MIN_TRANSFORM_GAIN = 0.05  # in normal log-likelihood per row, for a transform to be tried
MIN_VARIATE_RELIABILITY = 0.7  # for a combination of features to be modeled; chance gives 0.5
ROWS_PER_RESPONSE = 20  # conventional for canonical correlation; more responses are compressed

# Priors
# Conventional: grids that span dense to very sparse directions. The data weigh their entries.
SLAB_PROPORTIONS = (0.5, 0.25, 0.1, 0.03, 0.005, 0.0005)
SPIKE_VARIANCE_RATIOS = (1 / 30, 1e-4)
# Derived: a coefficient that is shrunk to 2% of its estimate adds 0.04% of its variance.
# Without this floor, the bound has gross misses on real predictors.
MIN_RESOLUTION = 0.02
# Derived: an index variance of 1% attenuates a slope by 1%.
NEGLIGIBLE_INDEX_VARIANCE = 0.01
# Derived: a mean leverage of 2% makes the residuals 1% too small.
NEGLIGIBLE_LEVERAGE = 0.02
# Derived: two indices may correlate up to 0.8. Merged ones would hide a direction.
MIN_INDEX_EIGENVALUE = 0.2

# Optimizer (calibrated: ablation, real_tables speed)
TRIAL_STEPS = 2
MAX_STEPS = 20
FORM_SELECTION_STEPS = (2, 6)  # the steps that choose the form of the noise distribution
PRIOR_UPDATE_COUNTS = (6, 4, 2)  # in a start on many rows, in the first step, and in later ones
PRIOR_DAMPING = 0.4
ARMIJO_COEFFICIENT = 0.15
STEP_TOLERANCES = (0.03, 0.5)  # squared standard errors: alone, and if the evidence is flat
EVIDENCE_TOLERANCE = 0.5  # a negligible gain; per step it is per REFERENCE_SIZE rows
SUBSAMPLE_TOLERANCE_FACTOR = 2.5  # a fit that more rows will continue stops this much sooner
PRUNING_LOOKAHEAD = 4  # steps at the current rate of gain, before a fit is abandoned
HUBER_STEPS = 3  # for a start, which needs no convergence
MIN_START_DISTANCE = 0.3  # closer starts lead to the same optimum
# Derived: a Newton step of this size in a log-odds leaves an error of about 0.02.
MAX_INTERCEPT_ERROR = 0.2
# Conventional: a Bayes factor of e^5 = 150 is very strong evidence.
EVIDENCE_MARGIN = 5.0
# Derived: an indicator that shifts an index by 1.5 standard deviations leaves each of two equal
# groups a standard deviation of 0.66, and from there on the index is bimodal.
MAX_INDICATOR_GAP = 1.5
RIVAL_FACTORS = tuple(k / 8 for k in range(-8, 5))  # budget: tried on such a coefficient
MAX_REVERSED_SLOPE = (
    0.05  # conventional: the share of squared slope that a monotone link may reverse
)

# Dimension (calibrated: ablation, accuracy noise)
# The log evidence that each direction must gain; the last value also holds for further ones. From
# two directions on, the optima of one dimension differ by about 10 on real tables, and a smaller
# gain than these does not improve held-out loss there (real_tables stability).
DIMENSION_PENALTIES = (2.0, 7.0, 20.0, 30.0, 40.0)
CLEAR_GAIN_RATIO = 3.0  # a direction that gains this multiple of its penalty is not in doubt
MIN_TAIL_DIMENSION = 2  # beyond this, a tail of negligible directions is not followed
DECISIVE_GAIN = 25.0  # a smaller gain needs a test that allows for the search, as in wide noise
CONFIRMATION_LEVEL = 0.02
RESIDUAL_SIGNAL_LEVEL = 1e-3
SHAPE_GAIN = 8.0  # of residual shape features, for a direction of shape to be tried
MAX_SUBTLE_DIMENSION = 3  # later directions are not sought in oscillations or in the noise's shape
SPLINE_GAIN = 2.0  # the log evidence that curves must gain under spline_transform="auto"

# Error bound (calibrated: central_calibration)
MAX_LEVERAGE = 0.9
MIN_DEGREES_OF_FREEDOM = 4.0
DEGREES_OF_FREEDOM_PER_UNIT = 0.2
NONLINEARITY_FACTOR = 8.0  # the covariance grows by this times the mean squared angle, in radians
# On many rows, the squared bias from the link's finite basis, as a multiple of the variance. On few
# rows the prior's term and the t distribution already allow for more.
LINK_BIAS_RATIO = 0.5
MIN_BOUNDED_GAIN_RATIO = 0.5  # a last direction with less evidence may be noise
RESAMPLE_COUNT = 6
RESAMPLE_STEPS = 8

# Prediction
# Conventional: predictions follow a trend to three times the training range, and are then constant.
MAX_EXTRAPOLATION = 3.0
# Calibrated (accuracy simulators, real_tables prediction): multiples of the smoother's term count.
CORRECTION_RICHNESSES = (1.0, 3.0)

# Sufficiency test
TEST_BLOCK_COUNT = 150  # budget
MAX_QUADRATIC_TEST_RANK = 40  # budget: above this, products of predictors are not tested
SUFFICIENCY_ROWS = 12_000  # derived: these detect a negligible effect among 35 predictors
MAX_SUFFICIENCY_WORK = 2e7  # budget: rows times squared predictors
SUFFICIENCY_ROWS_PER_PREDICTOR = 50  # derived: these keep the detectable effect near 0.06
# Conventional: the levels for "undetermined" and for "fail", and the sizes of a small and of a
# large effect, as proportions of variance.
SUFFICIENCY_LEVEL = 0.05
SUFFICIENCY_FAILURE_LEVEL = 0.005
NEGLIGIBLE_EFFECT = 0.01
NOTICEABLE_EFFECT = 0.2
