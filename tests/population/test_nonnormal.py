import json

import numpy as np
import pytest
import sympy
from scipy import linalg, special, stats
from sympy import Rational, diag

from benchmarks.population_error import measure_errors, measure_noisy_errors
from sufdim import InputError
from sufdim.operators import OPERATORS
from sufdim.population import Model
from sufdim.population.marginals import QUANTILE_ERROR, Beta, Gamma, ScaledT

UNIFORM, NORMAL = "uniform(-1, 1)", "normal(0, 1)"
MIXTURE = "1/3*normal([2, 0]) + 2/3*normal([-1, 1], [[1, 1/2], [1/2, 2]])"
DRAWS = {
    "normal(1, 1/2)": stats.norm(1, 0.5),
    "uniform(-1, 3)": stats.uniform(-1, 4),
    "exponential(2)": stats.expon(scale=2),
    "gamma(3/2, 2)": stats.gamma(1.5, scale=2),
    "beta(2, 5)": stats.beta(2, 5),
    "beta(1/2, 1/2)": stats.beta(0.5, 0.5),
    "lognormal(1, 1/2)": stats.lognorm(0.5, scale=np.e),
    "t(9)": stats.t(9),
    "laplace(1, 2)": stats.laplace(1, 2),
    "bernoulli(0.3)": stats.bernoulli(0.3),
}


def build_model(formula, predictors, **options):
    key = "distribution" if isinstance(predictors, str) else "predictors"
    return Model(formula, **{key: predictors}, **options)


def get_statuses(analysis):
    return [check.status for check in analysis.conditions.values()]


def get_verdicts(analysis):
    return [result.verdict for result in analysis.operators.values()]


@pytest.mark.parametrize("draw", DRAWS)
def test_each_family_has_scipys_moments_and_quantiles(draw):
    model = Model("z1", predictors=[draw])
    mean, variance, skewness = DRAWS[draw].stats("mvs")
    moments = model._description.predictors
    actual = [moments.mean[0], moments.covariance[0], model.operator("phd")[0]]
    assert not sympy.Matrix(actual).has(sympy.Float)
    assert list(map(float, actual)) == pytest.approx([mean, variance, skewness * variance**0.5])
    x = model.sample(4000)[0][:, 0]
    grid = DRAWS[draw].ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    assert (x[:, None] <= grid).mean(axis=0) == pytest.approx(DRAWS[draw].cdf(grid), abs=0.03)


@pytest.mark.parametrize(
    ("marginal", "reference"),
    [
        (ScaledT(Rational(3)), stats.t(3, scale=3**-0.5)),
        (Gamma(Rational(1, 2)), stats.gamma(0.5)),
        (Beta(Rational(2), Rational(5)), stats.beta(2, 5)),
    ],
)
def test_interpolated_quantiles_are_within_their_error(marginal, reference):
    scores = np.linspace(-5, 5, 20_000)
    expected = reference.ppf(special.ndtr(scores))
    assert marginal.transform(scores) == pytest.approx(expected, rel=QUANTILE_ERROR, abs=1e-10)


@pytest.mark.parametrize(
    ("name", "kurtosis"),
    [("t(7)", Rational(5, 3)), ("ball", Rational(5, 7)), ("sphere", Rational(3, 5))],
)
def test_elliptical_operators_follow_from_the_kurtosis(name, kurtosis):
    """E[Z1^4] = 3 k and E[Z1² Z2²] = k, where k is (df - 2)/(df - 4), or m/(m + 2) on a sphere."""
    model = Model("z1**2", p=3, distribution=name)
    assert model.operator("phd") == diag(3 * kurtosis - 1, kurtosis - 1, kurtosis - 1)
    # E[Z2² | Z1] is linear in Z1², with slope (k - 1)/(3 k - 1).
    leak = (kurtosis - 1) ** 2 / (3 * kurtosis - 1)
    assert model.operator("save") == diag(3 * kurtosis - 1, leak, leak)
    analysis = model.analyze()
    assert get_statuses(analysis) == ["pass", "fail"]
    assert get_verdicts(analysis) == ["blind", "outside", "outside"]


def test_a_failed_condition_has_an_exact_witness():
    """Var(z2 | z1) is (df - 2 + z1²)/(df - 1) for a standardized t."""
    check = (
        Model("z1", distribution="t(7)").analyze(operators="sir").conditions["constant_variance"]
    )
    assert check.message == "Var(z2 | z1) is 1 at z1 = 1 and 3/2 at z1 = 2."
    curved = Model("z1", predictors=[NORMAL, "z1**2 + normal(0, 1)"])
    assert curved.operator("sir") == diag(1, Rational(2, 3))
    witness = curved.analyze(operators="sir").conditions["linearity"].witness
    assert witness == {
        "quantity": "E[x2 | x1]",
        "required": 1,
        "values": [{"at": "x1 = 2", "value": 4}],
    }


def test_a_numerical_witness_matches_the_conditional_variance():
    """Given the sum s of two exponentials, each is uniform on (0, s), with variance s²/12."""
    analysis = Model("z1 + z2", predictors=["exponential(1)"] * 2).analyze(operators="sir")
    assert get_statuses(analysis) == ["pass", "fail"] and get_verdicts(analysis) == ["recovers"]
    witness = analysis.conditions["constant_variance"].witness
    lowest = witness["values"][0]
    edge = float(lowest["at"].split("<=")[1])
    expected = stats.gamma(2).expect(lambda s: s**2 / 12, ub=edge, conditional=True)
    assert abs(lowest["value"] - expected) <= witness["error"] < 0.05


def test_a_witness_is_exact_only_if_the_target_determines_its_draws():
    """Where the indicator is 0, the product does not reveal z1."""
    model = Model("e", predictors=[NORMAL, "bernoulli(1/2)", "z1*z2"])
    linearity, variance = model.analyze([[0, 1, 0], [0, 0, 1]], operators="sir").conditions.values()
    assert linearity.status != "fail"
    assert variance.status != "pass"


def test_phd_leaves_a_unique_target_although_linearity_holds():
    model = Model("z1 + e", predictors=[UNIFORM, "sqrt(1 + z1)*normal(0, 1)"])
    assert model.operator("phd") == diag(0, Rational(1, 3))
    analysis = model.analyze()
    assert analysis.target_source == "central subspace"
    assert get_statuses(analysis) == ["pass", "fail"]
    assert get_verdicts(analysis) == ["recovers", "outside", "outside"]
    result = json.loads(json.dumps(analysis.to_dict(), allow_nan=False))
    assert (result["distribution"], result["definitions"][0]) == ("formulas", UNIFORM)
    assert "sqrt(1 + x1)*normal(0, 1)" in str(analysis)


@pytest.mark.parametrize(
    ("predictors", "target", "expected"),
    [
        (["gamma(2)", "beta(1, 3)"], [1, 0], ["pass", "pass"]),
        ([NORMAL, "z1 + normal(0, 2)", "exponential(1)"], [1, 2, 0], ["pass", "pass"]),
        ([UNIFORM, UNIFORM], [1, -1], ["pass", "fail"]),
        ([UNIFORM, UNIFORM], [1, 2], ["fail", "fail"]),
        ([NORMAL, "bernoulli(logistic(z1))"], [1, 0], ["fail", "fail"]),
        ("1/4*normal([0, 0]) + 3/4*normal([1, 2])", [1, 2], ["pass", "pass"]),
        ("1/4*normal([0, 0]) + 3/4*normal([1, 2])", [1, 0], ["fail", "fail"]),
        ("0.9*normal([0, 0]) + 0.1*normal([0, 0], [[9, 0], [0, 9]])", [1, 1], ["pass", "fail"]),
        # Linearity holds by a property of the gamma family, which no rule proves.
        (["gamma(2)", "gamma(3)"], [1, 1], ["undetermined", "fail"]),
    ],
)
def test_conditions(predictors, target, expected):
    assert get_statuses(build_model("e", predictors).analyze(target, operators="sir")) == expected


def draw_t(rng, n):
    covariance = np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
    normals = rng.multivariate_normal(np.zeros(3), covariance, n)
    return [1, 0, 0] + normals * np.sqrt(18 / rng.chisquare(20, (n, 1)))


def draw_ball(rng, n):
    points = rng.uniform(-1, 1, (2 * n, 3))
    return np.sqrt(5) * points[np.sum(points**2, axis=1) < 1]


def draw_mixture(rng, n):
    second = rng.multivariate_normal([-1, 1], [[1, 0.5], [0.5, 2]], n)
    return np.where(rng.random((n, 1)) < 1 / 3, rng.normal([2, 0], 1, (n, 2)), second)


def draw_curve(rng, n):
    first = rng.beta(2, 3, n)
    return np.c_[first, np.sin(3 * first) + rng.uniform(0, first), rng.random(n) < first]


@pytest.mark.parametrize(
    ("options", "draw"),
    [
        (
            {
                "distribution": "t(20)",
                "mean": [1, 0, 0],
                "covariance": [[2, 0.5, 0], [0.5, 1, 0], [0, 0, 1]],
            },
            draw_t,
        ),
        ({"distribution": "ball", "p": 3}, draw_ball),
        ({"distribution": MIXTURE}, draw_mixture),
        ({"predictors": ["beta(2, 3)", "sin(3*z1) + uniform(0, z1)", "bernoulli(z1)"]}, draw_curve),
    ],
)
def test_operators_and_samples_match_independent_simulation(options, draw):
    rng = np.random.default_rng(0)
    X = draw(rng, 200_000)
    y = np.tanh(X[:, 0] - X[:, 1]) + rng.normal(size=len(X)) / 4
    Z = (X - X.mean(axis=0)) @ linalg.inv(linalg.sqrtm(np.cov(X.T)))
    # The moments change fastest in the tails of Y, so the slices are narrower there.
    edges = len(y) * (1 - np.cos(np.linspace(0, np.pi, 101))) / 2
    slices = np.split(Z[np.argsort(y)], edges[1:-1].astype(int))
    sizes = list(map(len, slices))
    deficits = np.array([np.eye(X.shape[1]) - np.cov(part.T) for part in slices])
    means = np.array([part.mean(axis=0) for part in slices])
    expected = {
        "sir": np.cov(means.T, fweights=sizes),
        "save": np.average(deficits @ deficits, axis=0, weights=sizes),
        "phd": Z.T * (y - y.mean()) @ Z / len(y),
    }
    model = Model("tanh(x1 - x2) + e/4", **options)
    for name, matrix in expected.items():
        assert np.array(model.operator(name), dtype=float) == pytest.approx(matrix, abs=0.02), name
    sampled, response = model.sample(5000)
    for actual, reference in zip([*sampled.T, response], [*X.T, y], strict=True):
        assert stats.ks_2samp(actual, reference[:20_000], method="asymp").statistic < 0.035


def test_the_stated_error_covers_exact_values_and_direct_integration():
    errors = measure_noisy_errors("exponential(1)")
    heavy_tailed = Model("z1", distribution="t(5)")
    threshold = Model("z1 > 0.7", predictors=[NORMAL, "z1**2 + normal(0, 1)"])
    for model in (heavy_tailed, threshold):
        errors += measure_errors(model, model._distribution._get_sliced_moments(2), ["sir", "save"])
    for true, stated in errors:
        assert true <= stated < 0.05


@pytest.mark.parametrize(
    ("formula", "predictors", "name", "expected"),
    [
        ("z1 + e", "t(4)", "save", "fail"),
        ("z1 + e", "t(5)", "save", "pass"),
        ("z1 > 0", "t(3)", "save", "pass"),
        ("z1", ["t(3)", "t(3)"], "save", "pass"),
        ("z1", ["t(3)", "t(3)"], "dr", "fail"),
        ("z1 + e", "t(3)", "phd", "fail"),
        ("z1 + e", "t(3.5)", "phd", "pass"),
        ("z1 + e", "t(3)", "phd_residual", "pass"),
        ("z1**2", "t(4)", "iht", "fail"),
        ("exp(z1)", "t(30)", "phd", "fail"),
        ("z1/z2", [UNIFORM, UNIFORM], "phd", "fail"),
        ("z1/z2", [NORMAL, "exponential(1)"], "phd", "fail"),
        ("z1/z2", [NORMAL, "gamma(3/2)"], "phd", "pass"),
        ("1/sqrt(1 - z1)", [UNIFORM, UNIFORM], "phd", "pass"),
        ("1/sqrt(1 - z1)", [UNIFORM, UNIFORM], "iht", "fail"),
        ("exp(z1)", ["exponential(1)", NORMAL], "phd", "fail"),
        ("exp(z1)", ["exponential(0.9)", NORMAL], "phd", "pass"),
        ("exp(z1)", ["lognormal(-5, 0.1)", NORMAL], "phd", "fail"),
    ],
)
def test_existence_of_moments(formula, predictors, name, expected):
    distribution = build_model(formula, predictors)._distribution
    assert distribution.check_moments(OPERATORS[name]).status == expected


def test_an_infinite_moment_is_reported_as_undefined():
    model = Model("z1", distribution="t(3)")
    analysis = model.analyze()
    assert get_verdicts(analysis) == ["recovers", "undefined", "undefined"]
    assert (
        analysis.moments.status == "fail" and "does not exist" in analysis.operators["phd"].reason
    )
    with pytest.raises(InputError, match="does not exist"):
        model.operator("save")


@pytest.mark.parametrize(
    ("formula", "predictors", "directions", "source"),
    [
        ("abs(z1) + z2 + (z2 > 5)", ["exponential(1)", UNIFORM], [[1, 1]], "central subspace"),
        ("z1 + sign(z2)*e", "t(5)", [[1, 0]], "central subspace"),
        # z2 > 0 is the same event here, and on the circle z2**2 is the same variable.
        ("z1 > 0", [UNIFORM, "z1*uniform(0, 1)"], [[1, 0]], "formula"),
        ("z1**2", "sphere", [[1, 0]], "formula"),
    ],
)
def test_the_target_respects_the_support(formula, predictors, directions, source):
    analysis = build_model(formula, predictors).analyze(operators="phd")
    assert (analysis.target.tolist(), analysis.target_source) == (directions, source)


def test_parameters_reach_the_predictors_and_may_stay_symbols_in_the_response():
    model = Model("z1 + tau*e", predictors=[NORMAL, "z1 + normal(0, s)"], parameters={"s": 2})
    eigenvalue = model.analyze(operators="sir").operators["sir"].spectrum.eigenvalues[0]
    assert [float(eigenvalue.subs(*eigenvalue.free_symbols, tau)) for tau in (1, 3)] == [0.5, 0.1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distribution": "cauchy"}, "must be normal, t"),
        ({"distribution": 7}, "must be normal, t"),
        ({"distribution": "t(2)"}, "covariance of t.2. does not exist"),
        ({"distribution": "t(nu)"}, "degrees of freedom must be"),
        ({"distribution": "ball", "p": 21}, "from 1 to 20"),
        ({"distribution": "0.5*normal([0]) + 0.4*normal([1])"}, "sum to 0.9"),
        ({"distribution": "0.5*normal([0]) + 0.5*normal([1, 2])"}, "component 2"),
        ({"distribution": "0.5*normal([0]) + 0.5*t(3)"}, "not a mixture component"),
        ({"distribution": MIXTURE, "mean": [0, 0]}, "fixes the mean"),
        ({"distribution": "ball", "predictors": [NORMAL]}, "not both"),
        ({"predictors": NORMAL}, "must be a list"),
        ({"predictors": [NORMAL] * 21}, "1 to 20"),
        ({"predictors": [NORMAL], "p": 2}, "1 formula"),
        ({"predictors": ["z2", NORMAL]}, "formula 1 .* not an earlier predictor"),
        ({"predictors": [NORMAL, "z1 + e"]}, "noise of the response"),
        ({"predictors": [NORMAL, "2*z1"]}, "singular"),
        ({"predictors": [NORMAL, "3"]}, "constant"),
        ({"predictors": ["normal(0, s)"]}, "'s' needs a value"),
        ({"predictors": ["poisson(1)"]}, "unknown function poisson"),
        ({"predictors": ["normal(0)"]}, "takes 0 or 2"),
        ({"predictors": [NORMAL, "normal(0, z1)"]}, "positive scale"),
        ({"predictors": ["uniform(1, 0)"]}, "lower bound"),
        ({"predictors": ["bernoulli(1)"]}, "probability between"),
        ({"predictors": [UNIFORM, "gamma(1 + z1)"]}, "rational numbers"),
        ({"predictors": ["log(normal(0, 1))"]}, "not a real number"),
        ({"predictors": ["t(2)"]}, "is infinite"),
        ({"predictors": [NORMAL, "1/z1"]}, "is infinite"),
        ({"predictors": ["normal(0, 1)**7", "z1**7"]}, "limit of 40"),
    ],
)
def test_bad_predictors_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Model("z1", **options)


def test_predictors_and_distributions_are_never_executed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = "open('made', 'w')"
    for predictors in [
        [call],
        [f"normal(0, {call})"],
        call,
        f"t({call})",
        f"1*normal([{call}]) + 1*normal([0])",
    ]:
        with pytest.raises(InputError):
            build_model("z1", predictors)
    assert not list(tmp_path.iterdir())


def test_a_squared_factor_that_can_be_zero_decides_a_comparison():
    """Y is 0 where z1 is, and sign(z2) elsewhere, so it determines z1."""
    sir = Model("sign(z1**2*z2)", predictors=["bernoulli(1/2)", NORMAL]).operator("sir")
    assert np.array(sir, dtype=float) == pytest.approx(np.diag([1, 1 / np.pi]), abs=1e-3)
