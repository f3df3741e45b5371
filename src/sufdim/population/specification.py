"""Non-normal predictors as formulas in latent variables, from `distribution` or `predictors`."""

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal

import numpy as np
import sympy

from sufdim.population.algebra import (
    Expr,
    Matrix,
    orthogonalize_rows,
    simplify_matrix,
    to_float_array,
)
from sufdim.population.estimates import NumericalMatrix, get_variants
from sufdim.population.existence import check_latent_moment
from sufdim.population.expressions import (
    NONSMOOTH_FUNCTIONS,
    Where,
    evaluate_expression,
    require_real,
)
from sufdim.population.latent import LatentVariables
from sufdim.population.latent_moments import ConditionalMoments, compute_mean, sum_features
from sufdim.population.marginals import (
    SHAPE_RANGE,
    Beta,
    Discrete,
    Elliptical,
    Gamma,
    Laplace,
    ScaledT,
    SymmetricBeta,
)
from sufdim.population.notation import format_inline
from sufdim.population.parsing import (
    PREDICTOR_PATTERN,
    FormulaParser,
    compute_degree,
    normalize_formula,
    parse_number,
)
from sufdim.population.predictors import PredictorMoments
from sufdim.population.validation import require_positive_definite, validate_moments
from sufdim.utils.errors import InputError, Message
from sufdim.utils.types import FloatArray
from sufdim.utils.validation import validate_integer

MAX_NONNORMAL_PREDICTORS = 20
MAX_COMPONENTS = 8
MAX_DRAWS = 40
MAX_PREDICTOR_TERMS = 120

type DistributionKind = Literal["normal", "finite", "t", "ball", "sphere", "mixture", "formulas"]

# The numbers of arguments that each family accepts.
_ARGUMENT_COUNTS = {
    "bernoulli": (1,),
    "beta": (2,),
    "exponential": (0, 1),
    "gamma": (1, 2),
    "laplace": (0, 2),
    "lognormal": (0, 2),
    "normal": (0, 2),
    "t": (1,),
    "uniform": (0, 2),
}


class NonNormalPredictors:
    """A random `vector` of formulas in `latent` variables, with its mean and covariance.

    `mean` and `covariance` may contain numerical integrals; `moments` holds their values.
    """

    def __init__(
        self,
        latent: LatentVariables,
        vector: Matrix,
        has_density: bool,
        is_elliptical: bool = False,
    ) -> None:
        self.latent, self.vector = latent, vector
        self.has_density, self.is_elliptical = has_density, is_elliptical
        if len({term for entry in vector for term in latent.expand(entry)}) > MAX_PREDICTOR_TERMS:
            raise InputError("too_many_predictor_terms", limit=MAX_PREDICTOR_TERMS)
        for index, entry in enumerate(() if is_elliptical else vector, 1):
            check = check_latent_moment(latent, entry**2, f"E[x{index}^2]")
            if check.status != "pass":
                raise InputError("no_predictor_variance", cause=check.explanation)
        self.mean = simplify_matrix(vector.applyfunc(partial(compute_mean, latent)))
        self.centred = vector - self.mean
        second = ConditionalMoments(latent, self.centred, ()).second
        self.covariance = sympy.ImmutableMatrix(sum_features(second, (len(vector),) * 2))
        estimate = latent.resolve(self.covariance)
        variants = estimate if isinstance(estimate, NumericalMatrix) else None
        values = get_variants(estimate)
        require_positive_definite(
            values[0],
            float(np.ptp(values, axis=0).max() / max(values[0].max(), np.finfo(float).tiny)),
        )
        mean, covariance = (
            simplify_matrix(latent.substitute_integrals(m)) for m in (self.mean, self.covariance)
        )
        self.moments = PredictorMoments(mean, covariance, variants)

    @classmethod
    def from_elliptical(cls, shape: Expr, moments: PredictorMoments) -> NonNormalPredictors:
        """Build elliptical predictors with the given `moments`; see `Elliptical` for `shape`."""
        latent = LatentVariables()
        lower, variances = _factor_covariance(moments.covariance)
        symbols = sympy.Matrix([latent.add(Elliptical(variance, shape)) for variance in variances])
        return cls(
            latent, moments.mean + lower @ symbols, shape != -moments.count, is_elliptical=True
        )

    @classmethod
    def from_mixture(
        cls, components: Sequence[tuple[Expr, PredictorMoments]]
    ) -> NonNormalPredictors:
        """Build a mixture of normal `components`, each with its probability."""
        latent = LatentVariables()
        # In this order, a mixture that is symmetric about its mean is so in the label too.
        ordered = sorted(components, key=lambda pair: tuple(to_float_array(pair[1].mean).flat))
        values = tuple(i - sympy.Rational(len(ordered) - 1, 2) for i in range(len(ordered)))
        labels = Discrete(values, tuple(probability for probability, _ in ordered))
        label = latent.add(labels)
        factors = [_factor_covariance(moments.covariance) for _, moments in ordered]
        base = factors[0][1]
        normals = sympy.Matrix([latent.add(Elliptical(variance)) for variance in base])
        vector = sympy.zeros(len(base), 1)
        for value, (_, moments), (lower, variances) in zip(values, ordered, factors, strict=True):
            scales = sympy.diag(*(sympy.sqrt(a / b) for a, b in zip(variances, base, strict=True)))
            vector += labels.build_indicator(label, value) * (
                moments.mean + lower @ scales @ normals
            )
        return cls(latent, vector.applyfunc(sympy.expand), has_density=True)

    @cached_property
    def precision(self) -> Matrix:
        return self.latent.invert_covariance(self.covariance)

    def evaluate_vector(self, points: Mapping[Expr, FloatArray]) -> FloatArray:
        """Return X at values of the latent variables, one row per point."""
        return np.column_stack([evaluate_expression(entry, points) for entry in self.vector])


def parse_distribution(
    text: object, default_count: int, p: object, mean: Any, covariance: Any
) -> tuple[DistributionKind, PredictorMoments | NonNormalPredictors]:
    """Parse `distribution`. Normal predictors are returned as their moments alone."""
    if not isinstance(text, str):
        raise InputError("invalid_distribution.unknown", value=text)
    parser = FormulaParser(normalize_formula(text).lower(), (), {})
    kind: DistributionKind
    match parser.parse_tree():
        case ast.Name(id="normal"):
            return "normal", validate_moments(default_count, p, mean, covariance)
        case ast.Name(id="ball" | "sphere" as name):
            moments = validate_moments(default_count, p, mean, covariance)
            if name == "sphere" and moments.count == 1:
                raise InputError("invalid_distribution.sphere")
            # The first p coordinates of a sphere in p + 2 dimensions are uniform on the ball.
            kind, dimension = (
                ("ball", moments.count + 2) if name == "ball" else ("sphere", moments.count)
            )
            shape = sympy.Integer(-dimension)
        case ast.Call(func=ast.Name(id="t"), args=[argument], keywords=[]):
            df = _validate_shape(parser, argument, parser.parse_node(argument, 1))
            if df <= 2:
                raise InputError("invalid_distribution.t_variance", df=format_inline(df))
            kind, shape = "t", df - 2
            moments = validate_moments(default_count, p, mean, covariance)
        case ast.BinOp() as tree:
            if mean is not None or covariance is not None:
                raise InputError("moments_already_fixed", name="distribution")
            return "mixture", _parse_mixture(parser, tree, p)
        case _:
            raise InputError("invalid_distribution.unknown", value=text)
    validate_integer("p", moments.count, 1, MAX_NONNORMAL_PREDICTORS)
    return kind, NonNormalPredictors.from_elliptical(shape, moments)


def _parse_mixture(parser: FormulaParser, tree: ast.expr, p: object) -> NonNormalPredictors:
    terms = []
    while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add):
        terms.append(tree.right)
        tree = tree.left
    terms = [tree, *reversed(terms)]
    if not 2 <= len(terms) <= MAX_COMPONENTS:
        raise InputError(
            "invalid_distribution.component_count", count=len(terms), limit=MAX_COMPONENTS
        )

    def extract_entries(node: ast.expr, depth: int) -> Any:
        if isinstance(node, ast.List | ast.Tuple) and depth:
            return [extract_entries(entry, depth - 1) for entry in node.elts]
        return parser.get_source(node)

    components = []
    for index, term in enumerate(terms, 1):
        role = Message("entry_role.component", index=index)
        match term:
            case ast.BinOp(weight, ast.Mult(), ast.Call(ast.Name("normal"), [mean, *rest], [])) if (
                len(rest) <= 1
            ):
                probability = parse_number(parser.get_source(weight), role)
                if not (probability.is_Rational and probability > 0):
                    raise InputError(
                        "invalid_distribution.weight", role=role, value=str(probability)
                    )
                try:
                    covariance = extract_entries(rest[0], 2) if rest else None
                    moments = validate_moments(0, p, extract_entries(mean, 1), covariance)
                except InputError as error:
                    raise InputError("invalid_entry", role=role, cause=error) from error
                p = validate_integer("p", moments.count, 1, MAX_NONNORMAL_PREDICTORS)
                components.append((probability, moments))
            case _:
                parser.reject(term, "component")
    if (total := sum(probability for probability, _ in components)) != 1:
        raise InputError("invalid_probabilities.sum", total=float(total))
    return NonNormalPredictors.from_mixture(components)


def validate_predictor_formulas(predictors: Any, p: object) -> list[str]:
    """Return the normalized text of each formula in `predictors`."""
    if isinstance(predictors, str | Mapping | Set) or not isinstance(predictors, Iterable):
        raise InputError("invalid_predictors.type")
    texts = list(islice(predictors, MAX_NONNORMAL_PREDICTORS + 1))
    if not 1 <= len(texts) <= MAX_NONNORMAL_PREDICTORS:
        raise InputError("invalid_predictors.count", limit=MAX_NONNORMAL_PREDICTORS)
    if p is not None and p != len(texts):
        raise InputError("invalid_predictors.p", count=len(texts), p=p)
    return list(map(normalize_formula, texts))


def parse_predictors(texts: Sequence[str], values: Mapping[str, Expr]) -> NonNormalPredictors:
    """Parse one formula per predictor, in independent draws and earlier predictors."""
    latent, entries = LatentVariables(), list[Expr]()
    has_density = True
    for index, text in enumerate(texts, 1):
        parser = _PredictorParser(text, tuple(entries), values, latent)
        try:
            entry = parser.parse_node(parser.parse_tree(), depth=0)
            symbols = latent.find_symbols(entry)
            points = np.array(list(latent.make_probes(symbols, 4000).values())).T
            if not symbols:
                raise InputError("invalid_predictors.constant")
            require_real(entry, symbols, points, "predictor")
        except InputError as error:
            role = Message("entry_role.predictor", index=index)
            raise InputError("invalid_entry", role=role, cause=error) from error
        has_density &= _extends_open_support(latent, entry, latent.find_symbols(*entries))
        entries.append(entry)
    return NonNormalPredictors(latent, sympy.ImmutableMatrix(entries), has_density)


def _extends_open_support(latent: LatentVariables, entry: Expr, earlier: Sequence[Expr]) -> bool:
    """Return whether the predictor `entry` provably keeps the support open and connected."""
    symbols = latent.find_symbols(entry)
    if any(isinstance(latent.marginals[symbol], Discrete) for symbol in symbols) or not all(
        isinstance(node, sympy.Abs) for node in entry.atoms(*NONSMOOTH_FUNCTIONS)
    ):
        return False
    if set(symbols).isdisjoint(earlier):
        return True
    for symbol in set(symbols) - set(earlier):
        # Where the slope in a bounded draw is zero, the support may narrow to a point.
        slope = entry.diff(symbol)
        low, high = latent.compute_bounds(slope)
        is_unbounded = not slope.has(symbol) and latent.marginals[symbol].support[0].is_infinite
        is_zero_at_end = low * high == 0 and slope.is_polynomial() and compute_degree(slope) <= 1
        if is_unbounded or is_zero_at_end or low > 0 or high < 0 or slope.is_positive:
            return True
    return False


@dataclass(frozen=True)
class _PredictorParser(FormulaParser):
    """Parses one predictor. `variables` are the earlier ones, and each draw is a new variable."""

    latent: LatentVariables

    def is_constant(self, expr: Expr) -> bool:
        return not self.latent.find_symbols(expr)

    def list_functions(self) -> set[str]:
        return super().list_functions() | set(_ARGUMENT_COUNTS)

    def parse_name(self, node: ast.expr, name: str) -> Expr:
        if match := PREDICTOR_PATTERN.fullmatch(name):
            if not 1 <= int(match[1]) <= len(self.variables):
                self.reject(node, "not_earlier")
            return self.variables[int(match[1]) - 1]
        if name == "e":
            self.reject(node, "noise_in_predictor")
        if name in _ARGUMENT_COUNTS and name not in self.values:
            self.reject(node, "family_name")
        expr = super().parse_name(node, name)
        if expr.free_symbols:
            self.reject(node, "symbolic_predictor")
        return expr

    def get_function(self, node: ast.expr, name: str, count: int) -> Callable[..., Any]:
        family = name.lower()
        if family not in _ARGUMENT_COUNTS:
            return super().get_function(node, name, count)
        self.require_argument_count(node, family, count, _ARGUMENT_COUNTS[family])
        if len(self.latent.marginals) > MAX_DRAWS:
            self.reject(node, "draw_count", limit=MAX_DRAWS)
        return partial(self._build_draw, node, family)

    def _build_draw(self, node: ast.expr, family: str, *arguments: Expr) -> Expr:
        """Return a draw as a formula in a new latent variable. Arguments follow NumPy's order."""
        add, zero, one = self.latent.add, sympy.S.Zero, sympy.S.One
        validate_shape = partial(_validate_shape, self, node)
        match family:
            case "normal" | "lognormal" | "laplace":
                location, scale = arguments or (zero, one)
                marginal = Laplace() if family == "laplace" else Elliptical()
                draw = location + self._validate_scale(node, scale) * add(marginal)
                return sympy.exp(draw) if family == "lognormal" else draw
            case "uniform":
                low, high = arguments or (zero, one)
                width = self._validate_scale(node, high - low, "bounds")
                return (low + high) / 2 + width / 2 * add(SymmetricBeta(one))
            case "exponential" | "gamma":
                shape, scale, *_ = (*(arguments if family == "gamma" else (one, *arguments)), one)
                return self._validate_scale(node, scale) * add(Gamma(validate_shape(shape)))
            case "beta":
                a, b = map(validate_shape, arguments)
                return (1 + add(SymmetricBeta(a))) / 2 if a == b else add(Beta(a, b))
            case "t":
                df = validate_shape(arguments[0])
                return sympy.sqrt(df) * add(ScaledT(df))
        (probability,) = arguments
        for margin in (probability, 1 - probability):
            self._validate_scale(node, margin, "probability")
        if self.is_constant(probability):
            return one / 2 + add(Discrete((-one / 2, one / 2), (1 - probability, probability)))
        return Where(2 * probability - 1 - add(SymmetricBeta(one)), 1, 0)

    def _validate_scale(self, node: ast.expr, scale: Expr, variant: str = "scale") -> Expr:
        """Return `scale` if it is positive, or if it is random and never negative."""
        values = evaluate_expression(
            scale, self.latent.make_probes(self.latent.find_symbols(scale), 4000)
        )
        if np.any(values < 0) or not np.any(values > 0):
            self.reject(node, variant)
        return scale


def _validate_shape(parser: FormulaParser, node: ast.expr, shape: Expr) -> Expr:
    low, high = SHAPE_RANGE
    if not (shape.is_Rational and low <= float(shape) <= high):
        parser.reject(node, "shape", low=low, high=high)
    return shape


def _factor_covariance(covariance: Matrix) -> tuple[Matrix, list[Expr]]:
    """Return L and the diagonal of D such that the covariance is L D L', with no square roots."""
    basis = orthogonalize_rows(sympy.eye(covariance.rows), covariance)
    variances = list(simplify_matrix(basis @ covariance @ basis.T).diagonal())
    inverse = sympy.diag(*(1 / variance for variance in variances))
    return simplify_matrix(covariance @ basis.T @ inverse), variances
