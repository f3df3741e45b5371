"""Each requested operator, fitted to every row."""

from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from sufdim.analysis.context import AnalysisContext
from sufdim.moments import RequiredMoments
from sufdim.operators import Operator, OperatorFit, fit_operator
from sufdim.streaming import fit_source
from sufdim.utils.errors import InputError, Message

# Derived: from this many rows per predictor (counting at least as many predictors), the default
# slices of all operators coincide, so that one pass serves them all.
MIN_SHARED_PASS_RATIO = 100
SHAREABLE_MOMENTS = RequiredMoments.SLICES | RequiredMoments.CURVATURE


@dataclass(frozen=True, eq=False)
class FittedOperator:
    """An operator fitted to every row of `context`, with its refits to subsets."""

    context: AnalysisContext
    full_fit: OperatorFit
    _refits: dict[AnalysisContext, OperatorFit] = field(default_factory=dict)

    def refit(self, context: AnalysisContext) -> OperatorFit:
        """Return the fit to the sample of `context`, computing it at most once."""
        if context is self.context and not context.source.is_sampled:
            return self.full_fit
        if context not in self._refits:
            operator, slicing = self.full_fit.operator, context.options.slicing
            self._refits[context] = fit_operator(operator, context.sample, slicing)
        return self._refits[context]


type OperatorFits = tuple[dict[Operator, FittedOperator], dict[Operator, Message]]


def fit_operators(context: AnalysisContext) -> OperatorFits:
    """Return the operators that apply to these data, and the errors of those that do not."""
    operators, fits = context.options.selected_operators, _fit_in_shared_pass(context)
    errors: dict[Operator, Message] = {}
    for operator in operators:
        try:
            if operator not in fits:
                fits[operator] = fit_source(operator, context.source, context.options.slicing)
        except InputError as error:
            if operator.required_moments in RequiredMoments.SLICES:
                raise  # These support every response, so the data or an option is invalid.
            errors[operator] = Message(error.key, **error.fields)
    return {o: FittedOperator(context, fits[o]) for o in operators if o in fits}, errors


def _fit_in_shared_pass(context: AnalysisContext) -> dict[Operator, OperatorFit]:
    example = context.source.example
    operators = [
        operator
        for operator in context.options.selected_operators
        if operator.required_moments in SHAREABLE_MOMENTS
        and operator.supports_response(example.response)
    ]
    column_count = max(example.predictors.n_columns, MIN_SHARED_PASS_RATIO)
    if not operators or context.has_fewer_rows(MIN_SHARED_PASS_RATIO * column_count):
        return {}
    moments = context.source.summarize(
        reduce(or_, (operator.required_moments for operator in operators)), context.options.slicing
    )
    return {operator: OperatorFit(operator, moments) for operator in operators}
