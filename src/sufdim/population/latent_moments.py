"""Means and conditional moments of formulas in latent variables.

A formula is expanded into terms, and each term into independent factors. A factor is integrated
by a moment formula or a symmetry where one applies, and otherwise numerically.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain, combinations_with_replacement

import numpy as np
import sympy

from sufdim.population.algebra import (
    Expr,
    Matrix,
    NoClosedFormError,
    group_indices,
    is_zero,
    simplify_matrix,
)
from sufdim.population.estimates import (
    MAX_ENTRY,
    SYMMETRY_TOLERANCE,
    ExactMatrix,
    OperatorUnavailableError,
    get_variants,
    make_variants,
    pool_replicates,
)
from sufdim.population.expressions import Where, evaluate_expression
from sufdim.population.gaussian import Gaussian, GaussianExpectations
from sufdim.population.integration import integrate_by_quadrature
from sufdim.population.latent import LatentVariables, evaluate_image
from sufdim.population.marginals import QUANTILE_ERROR, Discrete, Elliptical, SymmetricBeta
from sufdim.utils.types import FloatArray

# This limit bounds the time only.
MAX_ORBIT_SIZE = 400


def compute_mean(latent: LatentVariables, expr: Expr, given: frozenset[Expr] = frozenset()) -> Expr:
    """Return the mean of `expr` conditional on the variables `given`.

    A factor that mixes given and other variables inseparably is returned unchanged, so the
    result has the same conditional mean as `expr` in any case.
    """
    return sympy.Add(*(
        coefficient * _integrate_term(latent, term, given)
        for term, coefficient in latent.expand(expr).items()
    ))  # fmt: skip


def compute_covariance(latent: LatentVariables, response: Expr, other: Expr) -> Expr:
    """Return the covariance of two formulas."""
    total = sympy.S.Zero
    for term, coefficient in latent.expand(response).items():
        if _find_sources(latent, term) & _find_sources(latent, other):
            means = compute_mean(latent, term) * compute_mean(latent, other)
            total += coefficient * (compute_mean(latent, term * other) - means)
    return total


def _integrate_term(latent: LatentVariables, term: Expr, given: frozenset[Expr]) -> Expr:
    groups: list[tuple[Expr, set[Expr]]] = []
    for factor in sympy.Mul.make_args(term):
        sources = _find_sources(latent, factor, given)
        linked = [group for group in groups if group[1] & sources]
        groups = [group for group in groups if not group[1] & sources]
        groups.append(
            (sympy.Mul(factor, *(g[0] for g in linked)), sources.union(*(g[1] for g in linked)))
        )
    # An odd factor makes the term zero, and saves the numerical integrals of the others.
    if any(sources and _is_odd(latent, factor, given) for factor, sources in groups):
        return sympy.S.Zero
    return sympy.Mul(
        *(_get_factor_mean(latent, f, given) if sources else f for f, sources in groups)
    )


def _get_factor_mean(latent: LatentVariables, factor: Expr, given: frozenset[Expr]) -> Expr:
    # Integrating a factor twice would give it two symbols, which would not cancel.
    if (factor, given) not in latent.factor_means:
        latent.factor_means[factor, given] = _integrate_factor(latent, factor, given)
    return latent.factor_means[factor, given]


def _integrate_factor(latent: LatentVariables, factor: Expr, given: frozenset[Expr]) -> Expr:
    symbols = latent.find_symbols(factor)
    if given.isdisjoint(symbols):
        with suppress(NoClosedFormError):
            assignments = latent.list_assignments(factor)
            if len(assignments) > 1:
                means = (
                    compute_mean(latent, factor.xreplace(v), given) * p for v, p in assignments
                )
                return sympy.Add(*means)
    for simplify in (_integrate_threshold, _remove_odd_part):
        if (simplified := simplify(latent, factor, given)) is not None:
            return compute_mean(latent, simplified, given)
    parts = sympy.Mul.make_args(factor)
    nonlinear = sympy.Mul(*(part for part in parts if not part.is_polynomial(*symbols)))
    inner = latent.find_symbols(nonlinear)
    if any(
        isinstance(latent.marginals[s], Elliptical) and s not in (*given, *inner) for s in symbols
    ):
        return _integrate_elliptical_powers(latent, factor, given, inner)
    is_conditional = any(_find_sources(latent, s) & _find_sources(latent, factor) for s in given)
    if is_conditional:
        return factor
    rotation, projection = latent.find_rotation(nonlinear)
    if rotation:
        return compute_mean(
            latent, nonlinear.xreplace(projection) * (factor / nonlinear).xreplace(rotation)
        )
    if len(symbols) == 1:
        with suppress(NoClosedFormError):
            return _integrate_powers(latent, factor, symbols[0])
    return _integrate_numerically(latent, factor, symbols)


def _find_sources(
    latent: LatentVariables, expr: Expr, given: frozenset[Expr] = frozenset()
) -> set[Expr]:
    """Return one key per independent source of `expr`; a non-normal vector is one source."""
    symbols = (symbol for symbol in latent.find_symbols(expr) if symbol not in given)
    shapes = {s: m.shape for s, m in latent.marginals.items() if isinstance(m, Elliptical)}
    return {shapes.get(symbol) or symbol for symbol in symbols}


def _is_odd(latent: LatentVariables, factor: Expr, given: frozenset[Expr]) -> bool:
    flips = latent.list_flips([s for s in latent.find_symbols(factor) if s not in given])
    if flips and factor.atoms(sympy.Function, sympy.Max, sympy.Min):
        # Evaluation rejects a flip much faster than SymPy rebuilds a function.
        points = latent.make_probes(latent.find_symbols(factor), 32)
        negated = -evaluate_expression(factor, points)
        flips = [
            f
            for f in flips
            if np.allclose(evaluate_image(factor, f, points), negated, equal_nan=True)
        ]
    return any(factor.xreplace(flip) == -factor for flip in flips)


def _remove_odd_part(latent: LatentVariables, factor: Expr, given: frozenset[Expr]) -> Expr:
    """Replace a part that is odd up to a fraction, as logistic is, by that fraction.

    Return None unless some flip negates one part in this way and preserves the others.
    """
    for part in sympy.Mul.make_args(factor):
        symbols, rest = latent.find_symbols(part), factor / part
        flips = latent.list_flips([symbol for symbol in symbols if symbol not in given])
        if not flips or part.is_polynomial(*symbols):
            continue
        points = latent.make_probes(symbols, 1000)
        values = evaluate_expression(part, points)
        if not np.all(np.abs(values) < MAX_ENTRY):
            continue
        scale = np.subtract(*np.quantile(values, [0.9, 0.1]))
        for flip in flips:
            centres = (values + evaluate_image(part, flip, points)) / 2
            if np.ptp(centres) < SYMMETRY_TOLERANCE * scale:
                centre = sympy.Rational(centres[0]).limit_denominator(100)
                if (
                    abs(centre - centres[0]) < SYMMETRY_TOLERANCE * scale
                    and rest.xreplace(flip) == rest
                ):
                    return centre * rest
    return None


def _integrate_threshold(latent: LatentVariables, factor: Expr, given: frozenset[Expr]) -> Expr:
    """Integrate out a uniform variable that occurs only as a threshold, or return None."""
    for node in sorted(factor.atoms(Where), key=sympy.default_sort_key):
        for symbol in latent.find_symbols(node.args[0]):
            if symbol in given or latent.marginals[symbol] != SymmetricBeta(sympy.S.One):
                continue
            level = node.args[0] + symbol
            above, below = (factor.xreplace({node: branch}) for branch in node.args[1:])
            low, high = latent.compute_bounds(level)
            if -1 <= low <= high <= 1 and not sympy.Tuple(level, above, below).has(symbol):
                return (above * (1 + level) + below * (1 - level)) / 2
    return None


def _integrate_elliptical_powers(
    latent: LatentVariables, factor: Expr, given: frozenset[Expr], inner: tuple[Expr, ...]
) -> Expr:
    """Integrate out the elliptical variables that occur only as powers, all of them even."""
    marginals = {s: m for s, m in latent.marginals.items() if isinstance(m, Elliptical)}
    free = [s for s in latent.find_symbols(factor) if s in marginals and s not in (*given, *inner)]
    shape = marginals[free[0]].shape
    rest, monomial = factor.as_independent(*free, as_Add=False)
    if not all(part.as_base_exp()[0] in free for part in sympy.Mul.make_args(monomial)):
        # A sum that was too long to expand.
        return (
            factor if given else _integrate_numerically(latent, factor, latent.find_symbols(factor))
        )
    half_degree = 0
    for symbol, power in monomial.as_powers_dict().items():
        rest *= sympy.factorial2(power - 1) * marginals[symbol].variance ** (power // 2)
        half_degree += power // 2
    if shape is not None:
        known = [s for s in {*given, *inner} if s in marginals and marginals[s].shape == shape]
        if 0 < shape <= 2 * half_degree - 2 - len(known):
            raise OperatorUnavailableError("divergent_term")
        square = sympy.Add(*(s**2 / marginals[s].variance for s in known))
        for i in range(half_degree):
            rest *= (shape + square) / (shape + len(known) - 2 * i)
    return compute_mean(latent, rest, given)


def _integrate_powers(latent: LatentVariables, factor: Expr, symbol: Expr) -> Expr:
    """Integrate a function that is a sum of powers on each side of zero."""
    marginal, magnitude = latent.marginals[symbol], sympy.Dummy(positive=True)
    sides = (1, -1) if marginal.is_symmetric else (1,)
    folded = sympy.Add(*(factor.xreplace({symbol: side * magnitude}) for side in sides))
    folded = folded.replace(Where, lambda s, a, b: Where(sympy.sign(s), a, b))
    if folded.has(Where) or isinstance(marginal, Discrete):
        raise NoClosedFormError
    terms = [term.as_coeff_exponent(magnitude) for term in sympy.Add.make_args(folded)]
    if any(c.has(magnitude) or not order.is_Rational for c, order in terms):
        raise NoClosedFormError
    total = sympy.Add(*(c * marginal.compute_absolute_moment(order) for c, order in terms))
    if total.has(sympy.oo, -sympy.oo, sympy.nan):
        raise OperatorUnavailableError("divergent_term")
    return total / len(sides)


def _integrate_numerically(
    latent: LatentVariables, factor: Expr, symbols: tuple[Expr, ...]
) -> Expr:
    marginal = latent.marginals[symbols[0]]
    if len(symbols) == 1 and isinstance(marginal, Elliptical) and marginal.shape is None:
        gaussian = Gaussian(symbols, sympy.zeros(1), sympy.Matrix([marginal.variance]))
        mean = GaussianExpectations(gaussian, latent.integrals).compute_mean(factor)
        if mean.free_symbols or not mean.has(sympy.erfc):
            return mean
        # SymPy takes seconds over the sign of each sum of normal probabilities.
        variants = get_variants(ExactMatrix(sympy.Matrix([mean]))).ravel()
        return latent.integrals.register(variants, "floating_point")
    if len(symbols) > 1:
        means = [
            np.nan_to_num(evaluate_expression(factor, points), posinf=0, neginf=0) @ weights
            for points, weights in latent.draw_replicates(factor, log2_size=15)
        ]
        return latent.integrals.register(pool_replicates(np.array(means)), "quasi_monte_carlo")
    latent.require_numeric(factor)
    latent.find_tail_scales(factor, symbols)
    value, error = integrate_by_quadrature(
        lambda u: evaluate_expression(factor, latent.transform(symbols, u[..., None]))
    )
    variants = make_variants(
        value, error + QUANTILE_ERROR * abs(value), len(latent.integrals.variants)
    )
    return latent.integrals.register(variants, "quadrature")


class ConditionalMoments:
    """The first two moments of a random `vector`, given more than the formulas `given` reveal.

    The variables that `given` does not use are integrated out, and the symmetries of `given` are
    averaged over. By the tower property, this preserves every moment conditional on `given`. What
    remains is a sum of *features*, which are scalar formulas, times constant matrices. A direction
    in which those matrices vanish is exactly absent from the conditional moment.

    Attributes
    ----------
    given : tuple of Expr
        The formulas, in the rotated variables that the features use.
    first, second : dict
        The coefficient of each feature in the conditional means of the vector and its outer square.
    """

    def __init__(self, latent: LatentVariables, vector: Matrix, given: Sequence[Expr]) -> None:
        self._latent = latent
        # Rotating a variable inside a non-polynomial function would make its mean inseparable.
        fixed = [
            symbol
            for symbol in latent.find_symbols(vector)
            if not all(entry.is_polynomial(symbol) for entry in vector)
        ]
        rotation, self.projection = latent.find_rotation(*given, fixed=fixed)
        self.given = tuple(expr.xreplace(self.projection) for expr in given)
        self.symbols = latent.find_symbols(*self.given)
        self.symmetries = latent.find_symmetries(*self.given)
        expansions = [latent.expand(entry.xreplace(rotation)) for entry in vector]
        self._terms = list(dict.fromkeys(chain.from_iterable(expansions)))
        self._loadings = sympy.Matrix(
            [[e.get(term, 0) for term in self._terms] for e in expansions]
        )
        self._get_cells = cache(self._partition_values)
        self._get_orbit_mean = cache(self._compute_orbit_mean)

    @cached_property
    def first(self) -> dict[Expr, Matrix]:
        totals: dict[Expr, Matrix] = defaultdict(lambda: sympy.zeros(self._loadings.rows, 1))
        for i, term in enumerate(self._terms):
            for feature, coefficient in self._compute_features(term).items():
                totals[feature] += coefficient * self._loadings[:, i]
        return drop_zero_coefficients(totals)

    @cached_property
    def second(self) -> dict[Expr, Matrix]:
        totals: dict[Expr, Matrix] = defaultdict(lambda: sympy.zeros(len(self._terms)))
        for (i, a), (j, b) in combinations_with_replacement(enumerate(self._terms), 2):
            for feature, coefficient in self._compute_features(a * b).items():
                totals[feature][i, j] = totals[feature][j, i] = coefficient
        loadings = self._loadings
        return drop_zero_coefficients({f: loadings @ m @ loadings.T for f, m in totals.items()})

    @property
    def is_complete(self) -> bool:
        """Whether every variable that `given` does not use was integrated out."""
        return set(self._latent.find_symbols(*self.first, *self.second)) <= set(self.symbols)

    def _compute_features(self, term: Expr) -> dict[Expr, Expr]:
        latent = self._latent
        term = compute_mean(latent, term, frozenset(self.symbols))
        for symbol in latent.find_symbols(term):
            if isinstance(marginal := latent.marginals[symbol], Discrete):
                term = sympy.Add(*(
                    sympy.Add(*(marginal.build_indicator(symbol, value) for value in cell))
                    * sympy.Add(*(p * term.xreplace({symbol: value}) for value, p in cell.items()))
                    for cell in self._get_cells(symbol, marginal)
                ))  # fmt: skip
        features: dict[Expr, Expr] = defaultdict(lambda: sympy.S.Zero)
        for part, coefficient in latent.expand(term).items():
            side, feature = self._get_orbit_mean(part)
            if feature != 0:
                features[feature] += side * coefficient
        return features

    def _partition_values(self, symbol: Expr, marginal: Discrete) -> list[dict[Expr, Expr]]:
        """Group the values that `given` does not distinguish, with conditional probabilities."""
        keys = (tuple(e.xreplace({symbol: value}) for e in self.given) for value in marginal.values)
        probabilities = marginal.probabilities
        return [
            {
                marginal.values[i]: probabilities[i] / sum(probabilities[j] for j in group)
                for i in group
            }
            for group in group_indices(keys)
        ]

    def _compute_orbit_mean(self, term: Expr) -> tuple[int, Expr]:
        """Return a sign and a feature, whose product is the mean of `term` over the symmetries."""
        orbit, pending = {term}, [term]
        while pending and len(orbit) < MAX_ORBIT_SIZE:
            current = pending.pop()
            used = current.free_symbols
            images = {current.xreplace(s) for s in self.symmetries if not used.isdisjoint(s)}
            pending += sorted(images - orbit, key=sympy.default_sort_key)
            orbit |= images
        mean = sympy.Add(*orbit) / len(orbit)
        return (-1, -mean) if mean.could_extract_minus_sign() else (1, mean)


def drop_zero_coefficients(coefficients: Mapping[Expr, Matrix]) -> dict[Expr, Matrix]:
    """Simplify the coefficient of each feature, and drop the features whose coefficient is zero."""
    simplified = {feature: simplify_matrix(matrix) for feature, matrix in coefficients.items()}
    return {f: matrix for f, matrix in simplified.items() if not all(map(is_zero, matrix.values()))}


def sum_features(coefficients: Mapping[Expr, Matrix], shape: tuple[int, int]) -> Matrix:
    """Return the sum of each feature times its coefficient."""
    return sum((f * matrix for f, matrix in coefficients.items()), sympy.zeros(*shape))


def stack_coefficients(
    latent: LatentVariables,
    first: Mapping[Expr, Matrix],
    second: Mapping[Expr, Matrix],
    whitening: FloatArray,
) -> dict[Expr, FloatArray]:
    """Return the coefficient of each feature in (1, u)(1, u)', for u = `whitening` @ vector."""
    p, blocks = len(whitening), {}
    for feature in dict.fromkeys([*first, *second]):
        block = np.zeros((p + 1, p + 1))
        if feature in first:
            block[1:, :1] = whitening @ get_variants(latent.resolve(first[feature]))[0]
            block[:1, 1:] = block[1:, :1].T
        if feature in second:
            block[1:, 1:] = (
                whitening @ get_variants(latent.resolve(second[feature]))[0] @ whitening.T
            )
        blocks[feature] = block * (feature != 1)
    return blocks
