"""The four steps for a population: target, operators, conditions, verdicts."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import sympy

from sufdim.operators import Operator
from sufdim.population.algebra import (
    Expr,
    Matrix,
    compute_row_basis,
    contains_rows,
    count_nodes,
    is_zero,
)
from sufdim.population.distribution import (
    Check,
    InverseMoments,
    JointDistribution,
    ResponseSlice,
    get_response_order,
    select_worst,
)
from sufdim.population.estimates import (
    EQUALITY_TOLERANCE,
    OperatorUnavailableError,
    OperatorUndefinedError,
)
from sufdim.population.expressions import NOISE
from sufdim.population.notation import format_exact, format_plain, to_json_number
from sufdim.population.operators import (
    Spectrum,
    compute_kernel,
    compute_spectrum,
    is_range_contained,
)
from sufdim.population.predictors import PredictorMoments
from sufdim.population.specification import DistributionKind
from sufdim.utils.errors import Finding, InputError, Message
from sufdim.utils.results import Condition, Verdict, classify_range, to_json_value
lazy from sufdim.reporting.population import format_latex, format_markdown, format_text

MAX_SERIALIZED_NODES = 2000
# Derived: Python refuses to print integers of over 4,300 digits, or about 220 nodes.
MAX_RATIONAL_NODES = 200

type PopulationVerdict = Verdict | Literal["undefined"]


@dataclass(frozen=True)
class ModelDescription:
    """A model as the user specified it. `formula` is None for a response given as values."""

    text: str
    formula: Expr
    predictors: PredictorMoments
    values: dict[str, Expr]
    kind: DistributionKind
    definitions: tuple[str, ...] = ()
    n_points: int | None = None


@dataclass(frozen=True)
class OperatorResult:
    """One operator against the target. `spectrum` is None if the operator has no value.

    `guaranteed` means that the conditions force its range into the target. Where they do not,
    `contained` may still be true.
    """

    operator: Operator
    spectrum: Spectrum | None
    contained: bool | None
    guaranteed: bool
    verdict: PopulationVerdict
    explanations: tuple[Message, ...] = field(repr=False)

    @property
    def reason(self) -> str:
        return " ".join(map(str, self.explanations))


@dataclass(frozen=True, repr=False)
class Analysis:
    """The operators of a model, compared with its target. Print it, or let a notebook typeset it.

    Attributes
    ----------
    target : sympy.Matrix of shape (dimension, p)
        One direction per row, in the units of X.
    dimension : int
    sufficiency, moments : Check
        Each has a ``status``, a ``message`` and, on failure, a ``witness``.
    conditions : dict of Check
        ``"linearity"`` and ``"constant_variance"``, relative to the target.
    operators : dict of OperatorResult
        Each has a ``verdict``, its ``reason``, ``guaranteed``, and a ``spectrum`` with the
        ``matrix``, ``eigenvalues``, ``rank``, ``directions``, ``gap`` and ``error``. Eigenvalues
        that need more than square roots are decimals, or ``lambda_1``, ... if they are symbolic.
    working : InverseMoments
        E[Z | Y] and Cov(Z | Y).
    findings : tuple of Finding

    Examples
    --------
    >>> from sufdim.population import Model
    >>> analysis = Model("z1**2", p=2).analyze()
    >>> {name: result.verdict for name, result in analysis.operators.items()}
    {'sir': 'blind', 'save': 'recovers', 'phd': 'recovers'}
    """

    model: ModelDescription
    target: Matrix
    target_source: str
    sufficiency: Check
    working: InverseMoments
    conditions: dict[Condition, Check]
    moments: Check
    operators: dict[str, OperatorResult]
    findings: tuple[Finding, ...]

    @property
    def dimension(self) -> int:
        return int(self.target.rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the analysis as plain values for JSON.

        A number has its exact form as a string under the same key plus ``_exact``, and is None if
        it depends on a parameter. The keys are:

        - The model: ``response``, ``parameters``, ``predictors``, ``mean``, ``covariance``,
          ``distribution`` (normal, t, ball, sphere, mixture, formulas or finite) and
          ``definitions``.
        - The target: ``dimension``, ``directions`` and ``target_source``.
        - ``sufficiency``, ``moments`` and each of ``conditions``: ``status``, ``message`` and
          ``witness``.
        - ``working``: its ``strata`` hold the ``probability``, ``mean`` and ``covariance`` of Z for
          values or intervals of Y, as functions of the value where ``continuous`` is true.
          ``exact`` says whether they are exact, ``index`` is the combination that they use, and
          ``omitted`` counts the values beyond 12.
        - Each of ``operators``: ``matrix``, ``eigenvalues``, ``rank``, ``directions``, ``gap`` (the
          smallest nonzero absolute eigenvalue), ``exact``, ``method``, ``error`` (a bound on the
          spectral norm), ``eigenvalue_errors``, ``verdict``, ``reason``, ``contained``,
          ``guaranteed`` and ``aim``.
        - Each of ``findings``: ``code`` and ``message``.
        """
        return _serialize_analysis(self)

    def __repr__(self) -> str:
        return format_text(self)

    def _repr_markdown_(self) -> str:
        return format_markdown(self)

    def _repr_latex_(self) -> str:
        return format_latex(self)


def analyze_distribution(
    model: ModelDescription,
    distribution: JointDistribution,
    given_target: Matrix | None,
    operators: Sequence[Operator],
) -> Analysis:
    """Run the four steps, relative to `given_target` or else the derived one."""
    target = distribution.find_target() if given_target is None else given_target
    sufficiency = distribution.check_sufficiency(target)
    conditions = distribution.check_conditions(target)
    strictest_first = sorted(operators, key=get_response_order, reverse=True)
    moments = select_worst(map(distribution.check_moments, strictest_first))
    try:
        table = distribution.tabulate_inverse_moments()
    except OperatorUnavailableError:
        table = InverseMoments(())
    results = {
        operator.name: evaluate_operator(distribution, operator, target, sufficiency, conditions)
        for operator in operators
    }
    findings = list(_describe_model(model, distribution))
    if sufficiency.status == "pass":
        findings += _describe_target(
            model, distribution, target, given_target is not None, results.values()
        )
    source = "central subspace" if distribution.has_density else "formula"
    return Analysis(
        model,
        target,
        source if given_target is None else "given",
        sufficiency,
        table,
        conditions,
        moments,
        results,
        tuple(findings),
    )


def evaluate_operator(
    distribution: JointDistribution,
    operator: Operator,
    target: Matrix,
    sufficiency: Check,
    conditions: dict[Condition, Check],
) -> OperatorResult:
    """Compute `operator`, and compare its range with `target`."""
    verdict: PopulationVerdict = "undetermined"
    try:
        kernel = compute_kernel(distribution, operator)
    except OperatorUnavailableError as error:
        verdict = "undefined" if isinstance(error, OperatorUndefinedError) else verdict
        explanation = Message(error.key, **error.fields)
        return OperatorResult(operator, None, None, False, verdict, (explanation,))
    spectrum = compute_spectrum(kernel, distribution.predictors)
    statuses = {name: conditions[name].status for name in operator.conditions}
    guaranteed = {sufficiency.status, *statuses.values()} == {"pass"}
    contained = is_range_contained(kernel, target, distribution.predictors)
    if contained is None and guaranteed:
        contained = True
    is_rank_known = not spectrum.unresolved or spectrum.rank == target.rows
    if contained is False or (contained and is_rank_known):
        verdict = classify_range(spectrum.rank, target.rows, contained)
    explanations = []
    if verdict != "blind":
        explanations.append(
            Message(
                "population_containment",
                contained=contained,
                statuses=statuses,
                sufficiency=sufficiency.status,
            )
        )
    if contained:
        explanations.append(
            Message(
                "population_coverage",
                verdict=verdict,
                rank=spectrum.rank,
                dimension=target.rows,
                title=operator.title,
                pattern=operator.pattern,
                target_kind=operator.target_kind,
            )
        )
    return OperatorResult(operator, spectrum, contained, guaranteed, verdict, tuple(explanations))


def _describe_model(model: ModelDescription, distribution: JointDistribution) -> Iterator[Finding]:
    symbols = set() if model.formula is None else model.formula.free_symbols
    if names := sorted(map(str, symbols - {NOISE, *model.predictors.variables})):
        yield Finding("symbolic_parameters", names=names)
    if not model.predictors.is_standard:
        yield Finding("standardized")
    if distribution.cancelled_count:
        yield Finding(
            "cancels_in_distribution",
            count=distribution.cancelled_count,
            tolerance=EQUALITY_TOLERANCE,
        )


def _describe_target(
    model: ModelDescription,
    distribution: JointDistribution,
    target: Matrix,
    is_given: bool,
    results: Iterable[OperatorResult],
) -> Iterator[Finding]:
    """Yield what is known about sufficient subspaces other than the sufficient `target`."""
    if distribution.has_density:
        with suppress(InputError):
            if is_given and (dimension := distribution.find_target().rows) < target.rows:
                yield Finding("target_too_large", dimension=dimension)
        return
    if not is_given and model.predictors.count > 1:
        yield Finding("finite_support") if model.n_points else Finding("degenerate_support")
    for result in results:
        if result.verdict == "outside" and result.spectrum and result.spectrum.error is None:
            other = result.spectrum.directions
            if _are_both_minimal(distribution, target, other):
                combinations = other @ sympy.Matrix(model.predictors.variables)
                yield Finding(
                    "no_central_subspace",
                    title=result.operator.title,
                    span=", ".join(map(format_plain, combinations)),
                )


def _are_both_minimal(distribution: JointDistribution, target: Matrix, other: Matrix) -> bool:
    """Return whether `other` is sufficient like `target`, while their intersection is not."""
    if (
        contains_rows(other, target)
        or other.free_symbols
        or distribution.check_sufficiency(other).status != "pass"
    ):
        return False
    weights = target.col_join(other).T.nullspace(iszerofunc=is_zero)
    shared = [list(w[: target.rows, :].T @ target) for w in weights]
    return distribution.check_sufficiency(compute_row_basis(shared, target.cols)).status == "fail"


def _serialize_analysis(analysis: Analysis) -> dict[str, Any]:
    """Convert an analysis. A number that depends on a parameter is None beside its exact form."""
    model, table = analysis.model, analysis.working
    document = {
        "response": model.text,
        "parameters": {name: to_json_number(value) for name, value in model.values.items()},
        "predictors": list(map(str, model.predictors.variables)),
        "distribution": model.kind,
        "definitions": list(model.definitions),
        **_serialize_with_exact("mean", list(model.predictors.mean)),
        **_serialize_with_exact("covariance", model.predictors.covariance),
        "dimension": analysis.dimension,
        **_serialize_with_exact("directions", analysis.target),
        "target_source": analysis.target_source,
        "sufficiency": _serialize_check(analysis.sufficiency),
        "conditions": {name: _serialize_check(c) for name, c in analysis.conditions.items()},
        "moments": _serialize_check(analysis.moments),
        "working": {
            "exact": table.exact,
            "index": None if table.index is None else str(table.index),
            "strata": list(map(_serialize_stratum, table.strata)),
            "omitted": table.omitted,
        },
        "operators": {
            name: _serialize_operator(result) for name, result in analysis.operators.items()
        },
        "findings": analysis.findings,
    }
    return dict(to_json_value(document))


def _serialize_check(check: Check) -> dict[str, Any]:
    return {"status": check.status, "message": check.message, "witness": check.witness}


def _serialize_operator(result: OperatorResult) -> dict[str, Any]:
    spectrum = result.spectrum
    exact = spectrum and spectrum.error is None
    document = {
        "verdict": result.verdict,
        "reason": result.reason,
        "contained": result.contained,
        "guaranteed": result.guaranteed,
        "aim": result.operator.target_kind,
        "exact": exact,
        **{key: getattr(spectrum, key, None) for key in ("method", "error", "rank")},
        "eigenvalue_errors": getattr(spectrum, "eigenvalue_errors", None) or None,
    }
    for key in ("matrix", "eigenvalues", "directions", "gap"):
        document |= _serialize_with_exact(key, getattr(spectrum, key, None), bool(exact))
    return document


def _serialize_stratum(stratum: ResponseSlice) -> dict[str, Any]:
    exact = not stratum.probability.is_Float
    interval = stratum.interval and dict(
        zip(("low", "of", "high"), map(str, stratum.interval), strict=True)
    )
    return {
        "response": None if stratum.response is None else str(stratum.response),
        "interval": interval,
        "continuous": stratum.is_continuous,
        **_serialize_with_exact("probability", stratum.probability, exact),
        **_serialize_with_exact("mean", list(stratum.mean), exact),
        **_serialize_with_exact("covariance", stratum.covariance, exact),
    }


def _serialize_with_exact(name: str, value: Expr | Matrix, exact: bool = True) -> dict[str, Any]:
    def map_nested(convert: Any, item: Any) -> Any:
        if isinstance(item, sympy.MatrixBase):
            item = item.tolist()
        if isinstance(item, list | tuple):
            return [map_nested(convert, part) for part in item]
        return None if item is None else convert(item)

    return {
        name: map_nested(to_json_number, value),
        f"{name}_exact": map_nested(_to_exact_string, value) if exact else None,
    }


def _to_exact_string(expr: Expr) -> str | None:
    is_long = count_nodes(expr, MAX_SERIALIZED_NODES) > MAX_SERIALIZED_NODES
    if is_long or any(
        count_nodes(number) > MAX_RATIONAL_NODES for number in expr.atoms(sympy.Rational)
    ):
        return None
    return None if expr.has(sympy.Float) else format_exact(expr)
