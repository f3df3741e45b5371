"""Latent variables, independent or elliptical: their values, symmetries and rotations."""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Sequence
from functools import cache
from itertools import chain, combinations, product
from typing import cast

import numpy as np
import sympy

from sufdim.population.algebra import (
    Expr,
    Matrix,
    NoClosedFormError,
    NumericalConstant,
    compute_row_basis,
    count_expanded_terms,
    count_nodes,
    find_pivots,
    invert_matrix,
    is_rational,
    is_zero,
    orthogonalize_rows,
    simplify_expression,
    simplify_matrix,
)
from sufdim.population.bounds import PARAMETER_RANGE, Interval, compute_bounds
from sufdim.population.estimates import (
    EQUALITY_TOLERANCE,
    Estimate,
    ExactMatrix,
    NumericalIntegrals,
    OperatorUnavailableError,
    get_variants,
    require_parameter_values,
)
from sufdim.population.expressions import (
    NOISE,
    evaluate_expression,
    expand_monomials,
    find_linear_span,
    is_zero_almost_surely,
)
from sufdim.population.integration import iterate_normal_replicates, make_probe_points
from sufdim.population.marginals import MAX_SCORE, Discrete, Elliptical, Marginal
from sufdim.utils.types import FloatArray

# These limits bound the time only.
MAX_ASSIGNMENTS = 64
MAX_INTEGRATED_TERMS = 2000
MAX_FLIPPED_VARIABLES = 6
MAX_INTEGRAL_NODES = 60
# Derived: at this scale, the integrand beyond the largest normal score is 1e-12 of the integral.
MAX_TAIL_SCALE = 5
# Conventional: bounds the importance weights, and with them the loss of effective sample size.
MAX_SCALE_PRODUCT = 30
# Conventional: integrands whose scales differ by less than this share their points.
SCALE_TOLERANCE = 1

type Substitution = dict[Expr, Expr]
type WeightedPoints = tuple[dict[Expr, FloatArray], FloatArray]


class LatentVariables:
    """The random variables from which predictors and noise are built, as SymPy symbols."""

    def __init__(self) -> None:
        self.marginals: dict[Expr, Marginal] = {NOISE: Elliptical()}
        self.integrals = NumericalIntegrals()
        self.factor_means: dict[tuple[Expr, frozenset[Expr]], Expr] = {}
        self._get_rotation = cache(self._build_rotation)
        self._get_independent_symbol = cache(self._add_independent_symbol)
        self._probes: dict[Hashable, dict[Expr, FloatArray]] = {}
        self._replicates: deque[tuple[Hashable, FloatArray, list[WeightedPoints]]] = deque(maxlen=3)

    def add(self, marginal: Marginal) -> Expr:
        """Return the symbol of a new variable."""
        assumptions = {"positive" if marginal.support[0] == 0 else "real": True}
        # The middle dot is in no parameter's name, since it cannot start an identifier.
        symbol = sympy.Symbol(f"·{len(self.marginals):04}", **assumptions)
        self.marginals[symbol] = marginal
        return symbol

    def find_symbols(self, *exprs: Expr) -> tuple[Expr, ...]:
        """Return the variables that occur in `exprs`, in order of creation."""
        free = set().union(*(expr.free_symbols for expr in exprs))
        return tuple(symbol for symbol in self.marginals if symbol in free)

    def compute_bounds(self, expr: Expr) -> Interval:
        """Return an interval that contains every value of `expr`."""
        supports = {symbol: self.marginals[symbol].support for symbol in self.find_symbols(expr)}
        ranges = dict.fromkeys(expr.free_symbols, PARAMETER_RANGE)
        ranges |= {
            s: tuple(float(evaluate_expression(end, {})) for end in ends)
            for s, ends in supports.items()
        }
        return compute_bounds(expr, ranges)

    def expand(self, expr: Expr) -> dict[Expr, Expr]:
        """Expand `expr` into {product of random factors: constant coefficient}."""
        symbols = self.find_symbols(expr)
        if not symbols:
            return {sympy.S.One: expr} if expr != 0 else {}
        if count_expanded_terms(expr, symbols) > MAX_INTEGRATED_TERMS:
            return {expr: sympy.S.One}
        terms: dict[Expr, Expr] = defaultdict(lambda: sympy.S.Zero)
        for (powers, rest), coefficient in expand_monomials(expr, symbols).items():
            terms[sympy.Mul(rest, *map(sympy.Pow, symbols, powers, strict=True))] += coefficient
        return terms

    def list_assignments(self, expr: Expr) -> list[tuple[Substitution, Expr]]:
        """Return each joint value of the discrete variables in `expr`, with its probability."""
        choices = [
            [(symbol, *pair) for pair in zip(marginal.values, marginal.probabilities, strict=True)]
            for symbol in self.find_symbols(expr)
            if isinstance(marginal := self.marginals[symbol], Discrete)
        ]
        if math.prod(map(len, choices)) > MAX_ASSIGNMENTS:
            raise NoClosedFormError
        return [
            ({symbol: value for symbol, value, _ in choice}, sympy.Mul(*(c[2] for c in choice)))
            for choice in product(*choices)
        ]

    def resolve(self, matrix: Matrix, method: str = "latent_moments") -> Estimate:
        """Substitute the numerical integrals in `matrix`, except where they cancel."""
        cancelled = matrix.applyfunc(lambda entry: sympy.S.Zero if is_zero(entry) else entry)
        return self.integrals.resolve(cancelled, method)

    def collapse_integrals(self, matrix: Matrix) -> Matrix:
        """Replace each long expression in numerical integrals by one symbol."""

        def collapse_entry(entry: Expr) -> Expr:
            is_numerical = entry.free_symbols and entry.free_symbols <= set(self.integrals.variants)
            if is_numerical and count_nodes(entry, MAX_INTEGRAL_NODES) > MAX_INTEGRAL_NODES:
                estimate = self.resolve(simplify_matrix(sympy.Matrix([entry])))
                if isinstance(estimate, ExactMatrix):
                    return estimate.value[0]
                return self.integrals.register(estimate.variants.ravel(), *estimate.methods)
            return entry

        return matrix.applyfunc(cache(collapse_entry))

    def substitute_integrals(self, expr: Expr) -> Expr:
        """Replace the numerical integrals in `expr` by their values, without their errors."""
        values = self.integrals.variants
        return expr.xreplace(
            {s: sympy.Float(values[s][0]) for s in expr.free_symbols & set(values)}
        )

    def invert_covariance(self, matrix: Matrix) -> Matrix:
        """Invert a covariance block by block, numerically where the exact inverse is too long."""
        inverse = sympy.zeros(matrix.rows)
        for block in matrix.connected_components():
            try:
                entries = invert_matrix(matrix[block, block])
            except NoClosedFormError:
                variants = np.linalg.inv(get_variants(self.resolve(matrix[block, block])))
                columns = variants.reshape(len(variants), -1).T
                symbols = [self.integrals.register(each, "floating_point") for each in columns]
                entries = sympy.Matrix(len(block), len(block), symbols)
            for (i, j), entry in entries.todok().items():
                inverse[block[i], block[j]] = entry
        return sympy.ImmutableMatrix(inverse)

    def find_rotation(
        self, *exprs: Expr, fixed: Collection[Expr] = ()
    ) -> tuple[Substitution, Substitution]:
        """Rotate the elliptical variables, except `fixed` ones, so that `exprs` use the fewest.

        Returns
        -------
        rotation : dict
            Each old variable as a combination of new ones.
        projection : dict
            The same without the new variables that `exprs` do not depend on.
        """
        symbols = self.find_symbols(*exprs)
        shapes = {s: m.shape for s in symbols if isinstance(m := self.marginals[s], Elliptical)}
        shape = next((shape for shape in shapes.values() if shape is not None), None)
        block = tuple(s for s in shapes if shapes[s] == shape and s not in fixed)
        if len(block) < 2:
            return {}, {}
        columns = list(map(symbols.index, block))
        spans = (find_linear_span(expr, symbols)[:, columns].tolist() for expr in exprs)
        rows = compute_row_basis(chain.from_iterable(spans), len(block))
        # Gram-Schmidt with radicals or parameters is fast only for one short row.
        is_tractable = is_rational(rows) or (rows.rows == 1 and len(block) <= 4)
        if rows.rows == len(block) or not is_tractable or rows.has(NumericalConstant):
            return {}, {}
        return self._get_rotation(block, sympy.ImmutableMatrix(rows))

    def find_symmetries(self, *exprs: Expr) -> list[Substitution]:
        """Return sign flips and swaps of variables that preserve their distribution and `exprs`."""
        symbols = self.find_symbols(*exprs)
        swaps = [
            {a: side * b, b: side * a}
            for a, b in combinations(symbols, 2)
            if self.marginals[a] == self.marginals[b]
            for side in ((1, -1) if self.marginals[a].is_symmetric else (1,))
        ]
        candidates, points = [*self.list_flips(symbols), *swaps], self.make_probes(symbols, 500)
        for expr in exprs:
            values = evaluate_expression(expr, points)
            continuous = self.find_continuous(expr)
            candidates = [
                symmetry
                for symmetry in candidates
                if np.allclose(
                    values, evaluate_image(expr, symmetry, points), EQUALITY_TOLERANCE, 0, True
                )
                and is_zero_almost_surely(expr - expr.xreplace(symmetry), continuous)
            ]
        return candidates

    def make_independent(self, symbols: Sequence[Expr]) -> Substitution:
        """Express `symbols` in independent variables, by the Rosenblatt transformation."""
        substitution, radius, count = {}, sympy.S.One, 0
        for symbol in symbols:
            marginal = self.marginals[symbol]
            substitution[symbol] = symbol
            if isinstance(marginal, Elliptical) and marginal.shape is not None:
                new = self._get_independent_symbol(marginal.shape, count)
                scale = sympy.sqrt(abs(marginal.shape) * marginal.variance)
                substitution[symbol] = scale * radius * new
                radius *= sympy.sqrt(1 + sympy.sign(marginal.shape) * new**2)
                count += 1
        return substitution

    def transform(self, symbols: Sequence[Expr], scores: FloatArray) -> dict[Expr, FloatArray]:
        """Map independent standard normal `scores`, one per symbol on the last axis, to values."""
        independent: dict[Expr, FloatArray] = {}
        values = {}
        for j, (symbol, expr) in enumerate(self.make_independent(symbols).items()):
            (new,) = set(self.find_symbols(expr)) - set(independent)
            independent[new] = self.marginals[new].transform(scores[..., j])
            values[symbol] = (
                independent[new] if expr == new else evaluate_expression(expr, independent)
            )
        return values

    def make_probes(self, symbols: Sequence[Expr], count: int) -> dict[Expr, FloatArray]:
        """Return fixed pseudorandom values of `symbols`, up to normal scores of ±6."""
        if (key := (tuple(symbols), count)) not in self._probes:
            scores = make_probe_points(len(symbols), count).clip(-6, 6)
            self._probes[key] = self.transform(symbols, scores)
        return self._probes[key]

    def draw_replicates(
        self, envelope: Expr, *exprs: Expr, log2_size: int = 16
    ) -> list[WeightedPoints]:
        """Return weighted Sobol points for `exprs`, spread to resolve the mean of `envelope`."""
        symbols = self.find_symbols(envelope, *exprs)
        self.require_numeric(envelope, *exprs)
        scales = self.find_tail_scales(envelope, symbols)
        scales **= min(1, math.log(MAX_SCALE_PRODUCT) / max(np.log(scales).sum(), 1))
        for key, cached_scales, points in self._replicates:
            if key == (symbols, log2_size) and np.all(scales < cached_scales + SCALE_TOLERANCE):
                return points
        replicates = iterate_normal_replicates(len(symbols), log2_size, scales, use_grids=True)
        points = [(self.transform(symbols, scores), weights) for scores, weights in replicates]
        self._replicates.append(((symbols, log2_size), scales, points))
        return points

    def find_tail_scales(self, expr: Expr, symbols: Sequence[Expr]) -> FloatArray:
        """Return the root mean square of each normal score, weighted by |expr| along its axis."""
        axis = np.linspace(-MAX_SCORE, MAX_SCORE, 150)
        scales = np.ones(len(symbols))
        for j in range(len(symbols)):
            scores = make_probe_points(len(symbols), 16)[:4, None].repeat(len(axis), axis=1)
            scores[..., j] = axis
            values = evaluate_expression(expr, self.transform(symbols, scores))
            density = np.nan_to_num(np.abs(values), posinf=0).mean(axis=0) * np.exp(-(axis**2) / 2)
            if density.any():
                scales[j] = max(1, math.sqrt(np.average(axis**2, weights=density)))
                # An integrand that is centred far out may still decay like a normal density.
                last = density[np.isfinite(values).all(axis=0)][[0, -1]].max()
                if last > density.max() * math.exp(-((MAX_SCORE / MAX_TAIL_SCALE) ** 2) / 2):
                    raise OperatorUnavailableError("slow_convergence")
        return scales

    def require_numeric(self, *exprs: Expr) -> None:
        """Raise if `exprs`, or the distributions of their variables, have symbolic parameters."""
        marginals = map(self.marginals.get, self.find_symbols(*exprs))
        variances = [m.variance for m in marginals if isinstance(m, Elliptical)]
        require_parameter_values(sympy.Tuple(*exprs, *variances), self.marginals)

    def _add_independent_symbol(self, shape: Expr, count: int) -> Expr:
        return self.add(Elliptical(shape=shape).get_conditional_marginal(count))

    def _build_rotation(
        self, block: tuple[Expr, ...], rows: Matrix
    ) -> tuple[Substitution, Substitution]:
        marginals = [cast(Elliptical, self.marginals[symbol]) for symbol in block]
        covariance = sympy.diag(*(marginal.variance for marginal in marginals))
        complete = rows.col_join(sympy.eye(len(block)))
        basis = orthogonalize_rows(complete[find_pivots(complete)[0], :], covariance)
        terms = []
        for row in map(basis.row, range(basis.rows)):
            variance = simplify_expression((row @ covariance @ row.T)[0])
            loadings = simplify_matrix(covariance @ row.T / variance)
            terms.append(loadings * self.add(Elliptical(variance, marginals[0].shape)))
        rotation, projection = (
            dict(zip(block, sum(terms[:count], 0 * terms[0]), strict=True))
            for count in (len(block), rows.rows)
        )
        return rotation, projection

    def find_continuous(self, expr: Expr) -> list[Expr]:
        """Return the variables of `expr` that are not discrete."""
        return [s for s in self.find_symbols(expr) if not isinstance(self.marginals[s], Discrete)]

    def list_flips(self, symbols: Sequence[Expr]) -> list[Substitution]:
        """Return sign changes of the symmetric variables among `symbols`."""
        symmetric = [symbol for symbol in symbols if self.marginals[symbol].is_symmetric]
        count = len(symmetric)
        sizes = range(1, count + 1) if count <= MAX_FLIPPED_VARIABLES else (1, 2, count - 1, count)
        return [
            {s: -s for s in subset} for size in sizes for subset in combinations(symmetric, size)
        ]


def evaluate_image(
    expr: Expr, symmetry: Substitution, points: dict[Expr, FloatArray]
) -> FloatArray:
    """Evaluate `expr` at the image of `points` under `symmetry`."""
    moved = {symbol: evaluate_expression(image, points) for symbol, image in symmetry.items()}
    return evaluate_expression(expr, points | moved)
