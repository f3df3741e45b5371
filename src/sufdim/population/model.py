"""A population model: a response as a formula in predictors with a known distribution."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from sufdim.operators import OPERATORS, get_operators
from sufdim.population.algebra import Matrix
from sufdim.population.analysis import Analysis, ModelDescription, analyze_distribution
from sufdim.population.distribution import JointDistribution
from sufdim.population.finite import FiniteDistribution
from sufdim.population.nonnormal import NonNormalDistribution
from sufdim.population.normal import NormalDistribution
from sufdim.population.operators import compute_kernel, standardize_kernel
from sufdim.population.parsing import find_max_predictor_index, normalize_formula, parse_formula
from sufdim.population.predictors import PredictorMoments
from sufdim.population.specification import (
    NonNormalPredictors,
    parse_distribution,
    parse_predictors,
    validate_predictor_formulas,
)
from sufdim.population.support import parse_point_values, validate_support
from sufdim.population.validation import parse_parameters, validate_target
from sufdim.utils.errors import InputError
from sufdim.utils.types import FloatArray
from sufdim.utils.validation import validate_choice, validate_integer, validate_random_state
lazy from sufdim.reporting.population import format_model_latex, format_model_repr

MAX_SAMPLE_CELLS = 10**9


class Model:
    """A response as a formula in random predictors. See `discrete` for a finite support.

    Parameters
    ----------
    response : str
        A formula in the predictors ``z1``, ``z2``, ... (or ``x1``, ``x2``, ...) and independent
        standard normal noise ``e``. Any other name is a positive parameter. It is never executed.
    p : int, optional
        The number of predictors. By default the size of `mean` or `covariance`, or else the
        highest index in the formula, and at least 2.
    mean : array-like of shape (p,), optional
    covariance : array-like of shape (p, p), optional
        By default 0 and the identity. Entries may be text, like ``"1/3"`` or ``"sqrt(2)"``. A
        float within rounding error of a simple fraction, or of its root, is read as that number.
    distribution : str, default "normal"
        ``"normal"``; the elliptical ``"t(df)"``, ``"ball"`` or ``"sphere"``, scaled to `mean` and
        `covariance`, which is not the scale matrix of a t; or a mixture of normals, each with a
        weight, a mean and optionally a covariance, like
        ``"1/3*normal([2, 0]) + 2/3*normal([0, 0], [[1, 0], [0, 4]])"``.
    predictors : sequence of str, optional
        One formula per predictor, in earlier predictors and independent draws:
        ``normal(mean, sd)``, ``uniform(low, high)``, ``exponential(scale)``,
        ``gamma(shape, scale)``, ``beta(a, b)``, ``lognormal(mean, sd)``, ``t(df)``,
        ``laplace(location, scale)`` and ``bernoulli(p)``. Each draw that is written is a new
        variable, and ``t(df)`` is not rescaled. Shapes and degrees of freedom are numbers from 0.05
        to 1,000. Other arguments may be formulas, and omitted locations, scales and bounds are 0
        and 1. Every predictor needs a finite variance.
    parameters : mapping, optional
        Values for parameters, of either sign. The rest stay symbols.

    Examples
    --------
    >>> from sufdim.population import Model
    >>> Model("z1 + tau*e", p=2).operator("sir")
    Matrix([
    [1/(tau**2 + 1), 0],
    [             0, 0]])
    >>> curved = Model("z1 + e", predictors=["normal(0, 1)", "z1**2 + normal(0, 1)"]).analyze()
    >>> curved.conditions["linearity"].status, curved.operators["sir"].verdict
    ('fail', 'outside')
    """

    _description: ModelDescription
    _distribution: JointDistribution

    def __init__(
        self,
        response: str,
        p: int | None = None,
        *,
        mean: Any = None,
        covariance: Any = None,
        distribution: str | None = None,
        predictors: Sequence[str] | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        text = normalize_formula(response)
        source: PredictorMoments | NonNormalPredictors
        if predictors is None:
            distribution = "normal" if distribution is None else distribution
            default_count = max(find_max_predictor_index(text), 2)
            kind, source = parse_distribution(distribution, default_count, p, mean, covariance)
            definitions = [] if kind == "normal" else [normalize_formula(distribution)]
            values = parse_parameters(parameters, [text])
        elif distribution is not None:
            raise InputError("conflicting_distributions", first="distribution", second="predictors")
        elif mean is not None or covariance is not None:
            raise InputError("moments_already_fixed", name="predictors")
        else:
            definitions = validate_predictor_formulas(predictors, p)
            values = parse_parameters(parameters, [text, *definitions])
            kind, source = "formulas", parse_predictors(definitions, values)
        moments = source if isinstance(source, PredictorMoments) else source.moments
        formula = parse_formula(text, moments.variables, values)
        self._description = ModelDescription(
            text, formula, moments, values, kind, tuple(definitions)
        )
        if isinstance(source, PredictorMoments):
            self._distribution = NormalDistribution(source, formula)
        else:
            self._distribution = NonNormalDistribution(source, formula)

    @classmethod
    def discrete(
        cls,
        points: Any,
        probabilities: Any,
        response: str | Sequence[Any],
        *,
        parameters: Mapping[str, Any] | None = None,
    ) -> Model:
        """Make a model whose predictors take finitely many values.

        Parameters
        ----------
        points : array-like of shape (m, p)
            Rationals or radicals, as numbers or as text. They need not be standardized.
        probabilities : array-like of shape (m,) or None
            None makes the points equally likely.
        response : str or array-like of shape (m,)
            A formula in the points' coordinates as given, or the value of Y at each point. A point
            may be listed several times with different values.
        parameters : mapping, optional
            Values for the formula's parameters.

        Examples
        --------
        >>> points = [[1, "sqrt(2)"], [1, "-sqrt(2)"], [-1, 0]]
        >>> Model.discrete(points, [0.25, 0.25, 0.5], "z1").operator("phd")
        Matrix([
        [0, 0],
        [0, 1]])
        """
        support, occupied, count = validate_support(points, probabilities)
        model = cls.__new__(cls)
        if isinstance(response, str):
            text = normalize_formula(response)
            values = parse_parameters(parameters, [text])
            formula = parse_formula(text, support.predictors.variables, values)
            model._distribution = FiniteDistribution(support, formula)
        elif parameters:
            raise InputError("parameters_without_formula")
        else:
            listed = parse_point_values(response, "response", count)
            text, formula, values = "given values", None, {}
            model._distribution = FiniteDistribution(support, [listed[i] for i in occupied])
        model._description = ModelDescription(
            text, formula, support.predictors, values, "finite", n_points=len(occupied)
        )
        return model

    def operator(self, name: str) -> Matrix:
        """Return an operator's p x p matrix in standardized coordinates, as a SymPy matrix.

        Parameters
        ----------
        name : str
            "sir", "save", "phd", "phd_residual", "dr", "cume", "iht", or "ire", which equals "sir".

        Returns
        -------
        sympy.Matrix
            It holds floats only where it is numerical; `analyze` gives their error. Entries of
            Σ^(1/2) with no short form appear as constants like ``sqrt_cov_1_2``; use ``evalf``.

        Notes
        -----
        The matrix is exact in these cases:

        - Every operator: for classes set by up to four independent comparisons of normal
          predictors, and on a finite support without noise.
        - SIR, SAVE, DR and CUME, with normal predictors: for a function of one combination, which
          may include the noise, that is monotone, stepped, or even and monotone on a half line; and
          for an increasing function of the distance from the mean. For any even response, SIR and
          CUME are zero.
        - SIR, SAVE and DR, with other polynomial predictors: for a monotone, or even and monotone,
          function of one draw or one elliptical combination.
        - PHD and IHT: for polynomials. With normal predictors these may multiply exponentials,
          sines, steps or absolute values of independent combinations; with others, the absolute
          value or sign of a symmetric draw. A form with thousands of terms is computed numerically.

        Examples
        --------
        >>> Model("z1 > 0", p=2).operator("save")[0, 0]
        4/pi**2
        """
        operator = OPERATORS[validate_choice("name", str(name).strip().lower(), OPERATORS)]
        kernel = compute_kernel(self._distribution, operator)
        matrix = standardize_kernel(kernel, self._distribution.predictors)
        # `matrix.subs("tau", 1)` matches only symbols without assumptions.
        return sympy.Matrix(matrix.xreplace({s: sympy.Symbol(s.name) for s in matrix.free_symbols}))

    def analyze(
        self, target: Any = None, *, operators: str | Sequence[str] = ("sir", "save", "phd")
    ) -> Analysis:
        """Find the target, compute the operators, check their conditions and give verdicts.

        Parameters
        ----------
        target : array-like of shape (d, p), optional
            Directions in the units of X. By default they are derived from the formula.
        operators : str or sequence of str
            Names that `operator` takes, or ``"all"``.

        Returns
        -------
        Analysis

        Examples
        --------
        >>> Model("z1**3", p=2).analyze().to_dict()["operators"]["phd"]["verdict"]
        'blind'
        """
        selected, distribution = get_operators(operators), self._distribution
        rows = None if target is None else validate_target(target, distribution.predictors.count)
        return analyze_distribution(self._description, distribution, rows, selected)

    def sample(
        self, n: int, random_state: int | np.random.Generator | None = 0
    ) -> tuple[FloatArray, FloatArray]:
        """Draw data for the estimators.

        Parameters
        ----------
        n : int
            The number of rows.
        random_state : int, numpy.random.Generator or None

        Returns
        -------
        X : ndarray of shape (n, p)
        y : ndarray of shape (n,)

        Examples
        --------
        >>> X, y = Model("z1 + 0.5*e", p=3).sample(1000)
        >>> X.shape, y.shape
        ((1000, 3), (1000,))
        """
        n = validate_integer("n", n, 1, MAX_SAMPLE_CELLS // self._distribution.predictors.count)
        is_generator = isinstance(random_state, np.random.Generator)
        rng = np.random.default_rng(
            random_state if is_generator else validate_random_state(random_state)
        )
        return self._distribution.draw_sample(n, rng)

    def __repr__(self) -> str:
        return format_model_repr(self._description)

    def _repr_latex_(self) -> str:
        return format_model_latex(self._description)
