import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from sympy import Matrix, Rational, diag, exp, pi, sqrt

from sufdim import InputError
from sufdim.operators import OPERATORS
from sufdim.population import Model
from sufdim.population.expressions import evaluate_at_points

COVARIANCE = np.array([[2, 0.5, 0.25], [0.5, 1, -0.3], [0.25, -0.3, 1.5]])
MEAN = np.array([1, -0.5, 0])


def to_array(matrix):
    return np.array(matrix, dtype=float)


def analyze_operators(model, operators="sir,save,phd", **options):
    return model.analyze(operators=operators, **options).to_dict()["operators"]


@pytest.mark.parametrize(
    ("formula", "name", "expected"),
    [
        ("(z1 + z2)**2", "save", sympy.ones(2)),
        ("(z1 + z2)**2", "phd", 2 * sympy.ones(2)),
        ("z1**2 + 2*z1*z2 + z2**2", "save", sympy.ones(2)),
        ("abs(z2)", "save", diag(0, 2)),
        ("abs(z2)", "phd", diag(0, sqrt(2 / pi))),
        ("exp(z1)", "sir", diag(1, 0)),
        ("exp(z1)", "phd", diag(exp(Rational(1, 2)), 0)),
        ("exp(z1) * exp(-z2)", "sir", Matrix([[1, -1], [-1, 1]]) / 2),
        ("z1 + sin(z1)", "save", diag(1, 0)),
        ("cos(z1)", "phd", diag(-exp(-Rational(1, 2)), 0)),
        ("sin(z1 + 1)", "phd", diag(-exp(-Rational(1, 2)) * sympy.sin(1), 0)),
        ("max(z1, z2) - z2", "phd", Matrix([[1, -1], [-1, 1]]) / (2 * sqrt(pi))),
        ("cos(z1)", "sir", sympy.zeros(2)),
        ("z1 + e > 0", "sir", diag(1 / pi, 0)),
        ("z1**2 + z2**2", "save", sympy.eye(2)),
        ("(z1 > 0) != (z2 > 0)", "save", 4 / pi**2 * sympy.eye(2)),
        ("max(z1, z2)", "phd", Matrix([[1, -1], [-1, 1]]) / (2 * sqrt(pi))),
        ("z1", "cume", diag(sqrt(3) / (6 * pi), 0)),
        ("z1", "dr", diag(8, 0)),
        ("z1 + z1*z2", "iht", diag(Rational(1, 2), Rational(1, 4))),
    ],
)
def test_closed_forms(formula, name, expected):
    assert sympy.expand(Model(formula, p=2).operator(name) - expected) == sympy.zeros(2)


@pytest.mark.parametrize("cuts", [[1], [-1, 0.5], [-0.25, 1, 2]])
def test_interval_classes_match_truncated_normals(cuts):
    model = Model(" + ".join(f"(z1 > {cut})" for cut in cuts))
    ends = np.r_[-np.inf, cuts, np.inf]
    mass, (mean, variance) = (
        np.diff(stats.norm.cdf(ends)),
        stats.truncnorm.stats(ends[:-1], ends[1:]),
    )
    expected = {
        "sir": mass @ mean**2,
        "save": mass @ (1 - variance) ** 2,
        "cume": mass @ np.cumsum(mass * mean) ** 2,
    }
    for name, value in expected.items():
        assert not model.operator(name).has(sympy.Float)
        assert to_array(model.operator(name)) == pytest.approx(np.diag([value, 0]), abs=1e-12)


def test_symbolic_coefficients():
    a, b, s = sympy.symbols("a b s")
    expected = Matrix([[a * a, a * b], [a * b, b * b]]) / (a**2 + b**2 + s**2)
    assert sympy.simplify(Model("a*z1 + b*z2 + s*e").operator("sir") - expected) == sympy.zeros(2)
    fixed = Model("a*z1 + b*z2 + s*e", parameters={"a": -1, "b": "1/2", "s": 0}).operator("sir")
    assert fixed == expected.subs({"a": -1, "b": Rational(1, 2), "s": 0})


terms = st.tuples(st.integers(-3, 3), *[st.integers(0, 2)] * 4)


@settings(max_examples=10)
@given(st.lists(terms, min_size=1, max_size=4))
def test_phd_of_a_polynomial_matches_gauss_hermite(polynomial):
    formula = " + ".join("{}*x1**{}*x2**{}*x3**{}*e**{}".format(*term) for term in polynomial)
    nodes, weights = np.polynomial.hermite_e.hermegauss(6)
    index = np.indices((6,) * 4).reshape(4, -1).T
    z, weight = nodes[index], (weights / weights.sum())[index].prod(axis=1)
    variables = np.c_[MEAN + z[:, :3] @ linalg.sqrtm(COVARIANCE), z[:, 3]]
    y = sum(c * (variables**powers).prod(axis=1) for c, *powers in polynomial)
    expected = (z[:, :3].T * weight * (y - weight @ y)) @ z[:, :3]
    actual = Model(formula, mean=MEAN, covariance=COVARIANCE).operator("phd")
    assert not actual.has(sympy.Float)
    assert to_array(actual) == pytest.approx(expected, abs=1e-8)


LINKS = ["sin({})", "cos({})", "exp({})", "abs({})", "relu({})", "({} > 0)", "tanh({})", "({})**2"]


@settings(max_examples=15)
@given(st.sampled_from(LINKS), st.sampled_from(LINKS), st.integers(-2, 2), st.sampled_from("+*"))
def test_phd_of_other_responses_matches_a_fine_grid(first, second, shift, operation):
    formula = first.format(f"z1 + {shift}") + operation + second.format("z2/2 - 1")
    model = Model(formula)
    axis = np.arange(-9, 9, 1 / 32) + 1 / 64
    z = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    weight = stats.norm.pdf(z).prod(axis=1) / 32**2
    y = evaluate_at_points(model._description.formula, model._description.predictors.variables, z)
    expected = (z.T * weight * (y - weight @ y)) @ z
    assert to_array(model.operator("phd")) == pytest.approx(expected, abs=1e-3, rel=1e-3)


def test_directions_are_in_the_units_of_x():
    model = Model("exp(x1 - 2*x3)", mean=MEAN, covariance=COVARIANCE)
    for actual in analyze_operators(model).values():
        assert (actual["verdict"], actual["exact"]) == ("recovers", True)
        assert actual["directions"] == [[1, 0, -2]]
        assert np.linalg.eigvalsh(actual["matrix"])[-1] == pytest.approx(actual["eigenvalues"][0])
    direction = linalg.sqrtm(COVARIANCE) @ [1, 0, -2]
    expected = np.outer(direction, direction) / (direction @ direction)
    assert to_array(model.operator("sir")) == pytest.approx(expected)


def test_a_shifted_mean_breaks_evenness():
    assert analyze_operators(Model("x1**2", mean=[1, 0]), "sir")["sir"]["verdict"] == "recovers"
    assert analyze_operators(Model("(x1 - 1)**2", mean=[1, 0]), "sir")["sir"]["verdict"] == "blind"


@pytest.mark.parametrize(
    ("formula", "directions"),
    [
        ("(z1 + z2)**2 - (z1 - z2)**2 - 4*z1*z2 + z3", [[0, 0, 1]]),
        ("z1 + z2 + sin(z3) * e", [[1, 1, 0], [0, 0, 1]]),
        ("z1 + (z2 > 2*z3)", [[1, 0, 0], [0, 1, -2]]),
        ("z1 > 30", [[1, 0, 0]]),
        ("z1**2 > -1", []),
        ("e", []),
    ],
)
def test_the_central_subspace_is_derived(formula, directions):
    analysis = Model(formula, p=3).analyze(operators="phd")
    assert (analysis.to_dict()["directions"], analysis.sufficiency.status) == (directions, "pass")


@pytest.mark.parametrize("formula", ["z1 + sin(z2)**2 + cos(z2)**2", "z1 + z2*(z1 > 1)*(z1 < 0)"])
def test_a_hidden_identity_asks_for_the_target(formula):
    with pytest.raises(InputError, match="target="):
        Model(formula).analyze()
    analysis = Model(formula).analyze([1, 0], operators="phd")
    assert analysis.sufficiency.status == "undetermined"


@pytest.mark.parametrize(
    ("formula", "directions", "cancels"),
    [
        ("sin(2*pi*(z1 + Phi(e)))", [], True),
        ("z2 + cos(z1 + 2*pi*Phi(e))", [[0, 1]], True),
        ("z1 + z2 + (z1 + Phi(e) - floor(z1 + Phi(e)))", [[1, 1]], True),
        ("z1 + sign(z2)*e", [[1, 0]], True),
        ("sign(z1)*e", [], True),
        ("z1*e > 0", [], True),
        ("z2 + cos(z1 + 6*Phi(e))", [[1, 0], [0, 1]], False),
        ("z1 + sign(z2)*exp(e)", [[1, 0], [0, 1]], False),
        ("z1 + (z2 > 0)*e**2", [[1, 0], [0, 1]], False),
        ("bernoulli(logistic(z1*z2))", [[1, 0], [0, 1]], False),
    ],
)
def test_directions_that_cancel_in_distribution_leave_the_target(formula, directions, cancels):
    analysis = Model(formula, p=2).analyze(operators="sir")
    assert (analysis.target.tolist(), analysis.sufficiency.status) == (directions, "pass")
    assert ("cancels_in_distribution" in [finding.code for finding in analysis.findings]) == cancels
    assert analysis.operators["sir"].contained


def test_a_cancelled_direction_does_not_hide_a_rare_dependence():
    with pytest.raises(InputError, match="target="):
        Model("z1 + sign(z2)*e + (z2 > 30)").analyze()


@pytest.mark.parametrize("formula", ["sign(z1*z2*z3)", "z1*z2*z3 > 0"])
def test_the_sign_of_a_triple_product_is_invisible(formula):
    actual = analyze_operators(Model(formula)).values()
    assert [result["verdict"] for result in actual] == ["blind"] * 3


def test_every_registered_operator_has_a_population_form():
    actual = analyze_operators(Model("exp(z1)"), "all")
    assert {name: result["verdict"] for name, result in actual.items()} == dict.fromkeys(
        OPERATORS, "recovers"
    )


def test_a_given_target_is_checked():
    small = Model("z1 + z2").analyze([[1, 0]])
    assert small.sufficiency.status == "fail"
    assert (small.operators["sir"].verdict, small.operators["sir"].guaranteed) == ("outside", False)
    unit = np.array([1, 0.37]) / np.hypot(1, 0.37)
    assert Model("z1 + 0.37*z2").analyze(unit).operators["sir"].verdict == "recovers"
    large = Model("z1").analyze(np.eye(2))
    assert large.operators["sir"].verdict == "partial"
    assert "target_too_large" in [finding.code for finding in large.findings]


@pytest.mark.parametrize(
    ("formula", "first", "second"),
    [
        ("1/z1", "fail", "fail"),
        ("z1/z2", "fail", "fail"),
        ("tan(z1)", "fail", "fail"),
        ("exp(z1**2)", "fail", "fail"),
        ("exp(z1*z2)", "fail", "fail"),
        ("exp(z1**3/1000)", "fail", "fail"),
        ("exp(exp(z1))", "fail", "fail"),
        ("1/(z1**2 + z2**2)", "fail", "fail"),
        ("exp(z1**2/3)", "pass", "fail"),
        ("1/sqrt(abs(z1))", "pass", "fail"),
        ("sin(z1)/z1", "pass", "pass"),
        ("log(abs(z1)) + exp(5*z2)", "pass", "pass"),
        ("atan(z1/z2)", "pass", "pass"),
        ("z1/(1 + exp(z2**3))", "pass", "pass"),
    ],
)
def test_existence_of_moments(formula, first, second):
    distribution = Model(formula)._distribution
    checks = [distribution.check_moments(OPERATORS[name]) for name in ("phd", "iht")]
    assert [check.status for check in checks] == [first, second]


def test_an_operator_that_does_not_exist_gets_no_value():
    model = Model("1/z1")
    with pytest.raises(InputError, match="does not exist"):
        model.operator("phd")
    actual = analyze_operators(model)
    assert (actual["phd"]["verdict"], actual["phd"]["matrix"]) == ("undefined", None)
    assert actual["sir"]["verdict"] == "recovers"
