"""The automatic dimension, tests and angle bounds on weighted, dependent and censored rows.

Copies, replicates and serial dependence are not declared, so their detection is measured too.
"""

from functools import partial
from itertools import product

import numpy as np
from scipy.signal import lfilter

from benchmarks.calibration.designs import LINKS, NOISE_STD, format_percentage
from benchmarks.calibration.tests import LEVEL, compute_null_p_values
from benchmarks.common import print_table
from sufdim.data import detect_clusters, validate_sample
from sufdim.inference import (
    choose_dimension,
    compute_stability,
    has_dependent_censoring,
    make_coordinate_tester,
    make_hypotheses,
    run_bootstrap,
    run_dimension_test,
)
from sufdim.operators import OPERATORS, fit_operator
from sufdim.utils.linalg import compute_basis_angles

PREDICTOR_COUNT = 5
RESAMPLING_REPLICATION_DIVISOR = 4

# Each function draws standard normal predictors with the noise as a last column, and returns them
# with the keyword arguments of `validate_sample`.
WIDTH = PREDICTOR_COUNT + 1


def draw_independent(rng, n=500):
    return rng.standard_normal((n, WIDTH)), {}


def draw_integer_weights(rng):
    return draw_independent(rng)[0], {"sample_weight": rng.integers(500, 3000, 500)}


def draw_skewed_weights(rng, sigma=1.0):
    return draw_independent(rng)[0], {"sample_weight": rng.lognormal(0, sigma, 500)}


def draw_informative_weights(rng):
    """Oversample rows where the noise and the last predictor have the same sign, 5 to 1."""
    population = draw_independent(rng, 850)[0]
    probabilities = np.where(population[:, -1] * population[:, -2] > 0, 1.0, 0.2)
    is_sampled = rng.random(850) < probabilities
    return population[is_sampled], {"sample_weight": 1 / probabilities[is_sampled]}


def draw_copies(rng, count=150):
    indices = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 6, count)))
    return draw_independent(rng, count)[0][indices], {}


def draw_replicates(rng, count=60):
    columns = draw_independent(rng, count)[0][rng.permutation(np.repeat(np.arange(count), 3))]
    columns[:, -1] += 0.1 * rng.standard_normal(len(columns))
    return columns, {}


def draw_series(rng, correlation=0.95, n=1000):
    innovations = rng.standard_normal((n, WIDTH))
    innovations[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], innovations, axis=0), {}


def draw_clusters(rng, count, correlation, n=500):
    """Every second cluster is twice as large as the others."""
    groups = np.resize(np.repeat(np.arange(count), np.resize([1, 2], count)), n)
    between, within = rng.standard_normal((count, WIDTH)), draw_independent(rng, n)[0]
    columns = np.sqrt(correlation) * between[groups] + np.sqrt(1 - correlation) * within
    return columns, {"groups": groups}


SETTINGS = {
    "independent rows": draw_independent,
    "integer survey weights": draw_integer_weights,
    "lognormal weights": draw_skewed_weights,
    "informative weights": draw_informative_weights,
    "150 rows, copied 1 to 5 times": draw_copies,
    "60 specimens x 3 replicates": draw_replicates,
    "AR(0.95), 1,000 rows": draw_series,
    "10 clusters, correlation 0.5": partial(draw_clusters, count=10, correlation=0.5),
    "20 clusters, correlation 0.9": partial(draw_clusters, count=20, correlation=0.9),
}


def draw_fits(setting, operator, rng):
    """Return a fit and its sample for a response of pure noise, and for one direction."""
    columns, options = SETTINGS[setting](rng)
    X, noise = columns[:, :-1], NOISE_STD * columns[:, -1]
    fits = []
    for y in (noise, LINKS[operator](X[:, 0]) + noise):
        sample = detect_clusters(validate_sample(X, y, **options))[0]
        fits.append((fit_operator(OPERATORS[operator], sample), sample))
    return fits


def draw_test_results(setting, operator, rng):
    noise, signal = draw_fits(setting, operator, rng)
    p_values = [
        make_hypotheses(*noise).test_rank(0).p_value,
        make_coordinate_tester(*noise).test_predictors(-1).p_value,
        *compute_null_p_values(*signal),
    ]
    dimensions = [choose_dimension(*noise) == 0, choose_dimension(*signal) == 1]
    return [*dimensions, *np.less_equal(p_values, LEVEL)]


def draw_resampling_results(setting, operator, rng):
    noise, (fit, sample) = draw_fits(setting, operator, rng)
    seed = int(rng.integers(2**32))
    p_values = [
        run_dimension_test(*each, "permutation", 0, 19, seed).p_value[0]
        for each in (noise, (fit, sample))
    ]
    replicates = run_bootstrap(fit, sample, 1, random_state=seed)
    true_basis = fit.whitened_moments.whitening.to_whitened(np.eye(1, PREDICTOR_COUNT))
    angle = compute_basis_angles(true_basis, replicates.basis)[-1]
    bound = compute_stability(replicates).angle
    return [*np.less_equal(p_values, LEVEL), angle <= bound, bound < 90]


def draw_censored_fit(operator, rng, has_signal, censoring_slope, n=500):
    """Censor about a third of the times, by a time that may depend on the last predictor."""
    X = rng.standard_normal((n, PREDICTOR_COUNT))
    failure = has_signal * LINKS[operator](X[:, 0]) + NOISE_STD * rng.standard_normal(n)
    censoring = np.median(failure) + 0.6 + censoring_slope * X[:, -1] + rng.standard_normal(n)
    sample = validate_sample(X, np.exp(np.minimum(failure, censoring)), event=failure <= censoring)
    return fit_operator(OPERATORS[operator], sample), sample


def draw_censoring_results(censoring_slope, operator, rng):
    """Count a refused test as no rejection."""
    results = []
    for dimension in (0, 1):
        fit, sample = draw_censored_fit(operator, rng, dimension, censoring_slope)
        is_refused = has_dependent_censoring(fit, sample)
        p_values = [1.0, 1.0]
        if not is_refused:
            p_values[0] = run_dimension_test(fit, sample, max_dimension=1).p_value[dimension]
            p_values[1] = make_coordinate_tester(fit, sample).test_predictors(-1).p_value
        is_correct = choose_dimension(fit, sample) == dimension
        results += [is_correct, is_refused, *np.less_equal(p_values, LEVEL)]
    return results


def simulate_outcomes(draw_results, setting, operator, replications, seed):
    """Return one row of outcomes for each result of `draw_results`."""
    rng = np.random.default_rng(seed)
    return np.array([draw_results(setting, operator, rng) for _ in range(replications)]).T


def iterate_rows(draw_results, replications, settings=SETTINGS, operators=("sir", "save", "phd")):
    for seed, (setting, operator) in enumerate(product(settings, operators), 9000):
        results = simulate_outcomes(draw_results, setting, operator, replications, seed)
        yield [setting, OPERATORS[operator].title, *map(format_percentage, results)]


def main(replications):
    header = ["noise: auto is 0", "signal: auto is 1", "noise: d = 0", "noise: coordinate"]
    header += ["signal: d = 1", "signal: coordinate", "signal: coordinate given d"]
    print_table(
        f"Weighted and dependent rows: % of {replications:,} replications, at a nominal 5%",
        ["rows", "operator", *header],
        iterate_rows(draw_test_results, replications),
    )
    columns = ["auto is correct", "refused", "dimension", "coordinate"]
    header = [f"{response}: {name}" for response in ("noise", "signal") for name in columns]
    print_table(
        f"Censored times: % of {replications:,} replications, at a nominal 5%",
        ["slope of log censoring time", "operator", *header],
        iterate_rows(draw_censoring_results, replications, [0.0, 0.15, 1.0], ["sir", "save"]),
    )
    count = replications // RESAMPLING_REPLICATION_DIVISOR
    header = ["permutation size", "permutation power", "angle covered", "angle bounded"]
    print_table(
        f"Weighted and dependent rows: resampling, % of {count:,} replications",
        ["rows", "operator", *header],
        iterate_rows(draw_resampling_results, count),
    )
