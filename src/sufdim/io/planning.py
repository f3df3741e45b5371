"""Fitting a table's `Design`: the columns that are used, their levels, and the predictors."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sufdim.data import Response, concatenate_optional
from sufdim.io.csv import DETECTED_SEPARATORS
from sufdim.io.dataframes import FrameTable
from sufdim.io.design import (
    MIN_CODE_CHECK_ROWS,
    MIN_ROWS,
    Design,
    ReadStatistics,
    Selection,
    format_counts,
)
from sufdim.io.encoding import PredictorEncoding, compute_stratum_keys
from sufdim.io.expressions import (
    Expression,
    Levels,
    Term,
    bind_constants,
    evaluate_expression,
    expand_terms,
    list_columns,
    list_term_columns,
    make_column_term,
)
from sufdim.io.formats import open_table
from sufdim.io.missing import (
    MAX_DROPPED_FRACTION,
    MAX_MISSING_FRACTION,
    MISSING_LEVEL,
    Imputer,
    select_informative_columns,
)
from sufdim.io.options import ReadOptions
from sufdim.io.parsing import parse_label
from sufdim.io.reader import DEFAULT_FORMAT, Reader
from sufdim.io.roles import (
    ResolvedRoles,
    find_event_labels,
    infer_initial_kind,
    list_declared_categories,
)
from sufdim.io.summary_rows import check_labeled_summaries
from sufdim.io.table import Kind, RawTable
from sufdim.io.type_inference import MAX_LEVELS, count_cells, find_levels, infer_kind
from sufdim.utils.errors import Finding, InputError

# The imputer is fitted to evenly spaced rows within these limits.
MAX_IMPUTER_ROWS = 20_000
MAX_IMPUTER_CELLS = 4_000_000

_EXCLUSION_CODES = {
    "identifier": "identifier_columns",
    "date": "date_columns",
    "empty": "empty_columns",
    "nearly_empty": "nearly_empty_columns",
    "constant": "constant_columns.levels",
}


def fit_design(reader: Reader, roles: ResolvedRoles, counts_all_rows: bool = False) -> Design:
    """Fit the design.

    Unless `counts_all_rows`, a streamed table of numbers whose first rows are complete needs no
    pass for this, and is assumed to need no imputation.
    """
    return _Planner(reader, roles).fit_design(counts_all_rows)


def fit_encoding(X: Any) -> tuple[PredictorEncoding, list[Finding]]:
    """Fit the encoding of a data frame of predictors. Every numeric column is used as it is.

    Examples
    --------
    >>> encoding, findings = fit_encoding({"dose": [1, 2, 4, 8], "arm": list("abab")})
    >>> encoding.names, encoding.apply({"dose": 3, "arm": "b"})
    (('dose', 'arm=b'), array([[3., 1.]]))
    """
    options = ReadOptions(missing="drop")
    reader = Reader(open_table(X, options), options)
    if not len(reader.head):
        raise InputError("empty_table.header_only", table=reader.table.label)
    names = [name for name in reader.table.names if name not in reader.table.index_names]
    roles = ResolvedRoles(
        list(map(make_column_term, names)),
        {name: infer_initial_kind(reader, name, is_optional=True) for name in names},
        frozenset(names),
        frozenset(list_declared_categories(reader)),
    )
    design = fit_design(reader.cache_columns(roles.numbers, roles.texts), roles)
    return design.encoding, list(design.findings)


class _Planner:
    """The steps of `fit_design`, which share the excluded columns and the findings."""

    def __init__(self, reader: Reader, roles: ResolvedRoles) -> None:
        self.reader, self.roles, self.table = reader, roles, reader.table
        self.response = roles.response
        self.predictors = list_term_columns(roles.predictor_terms)
        self.excluded: defaultdict[str, list[str]] = defaultdict(list)
        self.findings = list(roles.findings)
        self.missing_counts: Counter[str] = Counter()

    def fit_design(self, counts_all_rows: bool) -> Design:
        reader, roles, event = self.reader, self.roles, self.roles.event
        columns = self._infer_columns()
        event_labels = find_event_labels(event, columns[event.column] or ()) if event else ()
        selection = Selection(columns, roles.weights, roles.groups, roles.weight_type)
        if self.response:
            selection = self._choose_missing_strategy(selection, counts_all_rows)
        selection = self._drop_unused_levels(selection)
        formats = {name: reader.get_format(name) for name in selection.columns}
        formats = {name: item for name, item in formats.items() if item != DEFAULT_FORMAT}
        encoding = self._make_encoding(selection)
        used = {*encoding.columns, *encoding.given}
        encoding = replace(encoding, formats={k: v for k, v in formats.items() if k in used})
        classes = self._find_classes(selection.columns)
        response = self._bind_constants(roles.response_terms, selection)
        is_ordered = classes is None or len(classes) == 2
        design = Design(
            reader.options,
            formats,
            selection,
            encoding,
            expand_terms(response, {}),
            classes,
            is_ordered or self.table.get_declared_type(self.response[0]).is_ordered,
            event.column if event else None,
            event_labels,
        )
        if design.event and (classes or len(design.response) > 1):
            raise InputError("invalid_event.response")
        if selection.imputed:
            design = replace(design, encoding=self._fit_imputer(design))
        return replace(design, findings=(*self.findings, *self._describe_design(design)))

    def _infer_columns(self) -> dict[str, Levels]:
        """Return the levels of each column that is used, or None if it is numeric."""
        roles = self.roles
        counts = count_cells(self.reader, roles.texts)
        if self.response:
            check_labeled_summaries(self.table, self.reader.read, roles.numbers, counts)
        columns: dict[str, Levels] = {}
        for name, initial_kind in roles.kinds.items():
            kind = initial_kind or infer_kind(counts[name], name in roles.codes)
            if kind == "category" and name in roles.optional and name in roles.exact:
                # Some programs store every text column as categories, names included.
                distinct, total = len(counts[name]), counts[name].total()
                is_unique = distinct > MAX_LEVELS or distinct == total > MIN_ROWS
                kind = "identifier" if is_unique else kind
            if kind == "number":
                columns[name] = None
            elif name in roles.optional and kind != "category":
                if kind != "empty" or name not in self.table.unnamed:
                    self.excluded[kind].append(name)
            else:
                self._check_usable(name, kind)
                levels, merged = find_levels(name, counts[name], name in roles.exact)
                self.findings += [Finding("merged_levels", name=name, spellings=s) for s in merged]
                if len(levels) < 2 and name in roles.optional:
                    self.excluded["constant"].append(name)
                else:
                    columns[name] = _sort_levels(levels, self.table, name)
        return columns

    def _check_usable(self, name: str, kind: Kind) -> None:
        role = "response" if name in self.response else "predictor"
        if kind == "empty":
            cause = self.table.missing_causes.get(name)
            raise InputError("unusable_column.empty", name=name, role=role, cause=cause)
        if kind == "date":
            raise InputError("unusable_column.date", name=name, role=role)
        if kind == "identifier" and role == "response":
            raise InputError("unusable_column.identifier", name=name)

    def _choose_missing_strategy(self, selection: Selection, counts_all_rows: bool) -> Selection:
        """Refuse undeclared missing codes, and decide whether incomplete rows are kept."""
        reader, strategy = self.reader, self.reader.options.missing
        # Cells that the file only hides are not imputed.
        required = {selection.weights, selection.groups, *self.table.missing_causes}
        imputed = frozenset(selection.columns.keys() & self.predictors).difference(required)
        lenient = replace(selection, imputed=imputed)
        counts_all_rows |= reader.is_cached or isinstance(self.table, FrameTable)
        inspected = reader if counts_all_rows else reader.limit_to_head()
        row_count, dropped_count = self._count_missing(inspected, lenient)
        # A streamed table is read in full only if its first rows come near the limit.
        is_candidate = strategy == "impute" or dropped_count > MAX_DROPPED_FRACTION / 2 * row_count
        if strategy == "drop" or not is_candidate:
            return selection
        if not counts_all_rows:
            row_count, dropped_count = self._count_missing(reader, lenient)
        if strategy == "auto" and dropped_count <= MAX_DROPPED_FRACTION * row_count:
            return selection
        max_count = MAX_MISSING_FRACTION * row_count
        if all(self.missing_counts[name] > max_count for name in imputed):
            return selection  # the other rows have no predictors to keep
        columns = dict(selection.columns)
        for name in filter(imputed.__contains__, self.predictors):
            levels, count = columns[name], self.missing_counts[name]
            if name in self.roles.optional and count > max_count:
                self.excluded["nearly_empty"].append(name)
                del columns[name], self.missing_counts[name]
            elif levels is not None and count:
                columns[name] = (*(k for k in levels if k != MISSING_LEVEL), MISSING_LEVEL)
        return replace(selection, columns=columns, imputed=imputed.intersection(columns))

    def _count_missing(self, reader: Reader, selection: Selection) -> tuple[int, int]:
        """Count the rows that are usable with imputation, and those of them that need it."""
        row_count = incomplete_count = 0
        self.missing_counts = Counter()
        for batch, _, used in selection.iterate_batches(reader):
            if reader.is_cached or len(batch) >= MIN_CODE_CHECK_ROWS:
                selection.check_missing_codes(reader, batch)
            row_count += int(np.count_nonzero(used))
            incomplete_count += int(np.count_nonzero(used & batch.mask_missing(selection.imputed)))
            for name in batch.missing_masks.keys() & selection.imputed:
                self.missing_counts[name] += int(np.count_nonzero(used & batch.missing_masks[name]))
        return row_count, incomplete_count

    def _drop_unused_levels(self, selection: Selection) -> Selection:
        """Drop levels that occur only in unused rows. The first batch usually settles this."""
        unused = {k: set(range(len(v))) for k, v in selection.columns.items() if v is not None}
        statistics = ReadStatistics()
        for batch, _, used in selection.iterate_batches(self.reader) if unused else ():
            for name, codes in unused.items():
                counts = np.bincount(batch.columns[name][used].astype(np.intp))
                codes.difference_update(np.flatnonzero(counts).tolist())
            statistics += selection.compute_statistics(batch, used)
            if statistics.kept and not any(unused.values()):
                return selection
        if unused and (self.response or not statistics.kept):
            statistics.check(self.table)
        columns = {
            name: levels and tuple(v for code, v in enumerate(levels) if code not in unused[name])
            for name, levels in selection.columns.items()
        }
        return replace(selection, columns=columns)

    def _make_encoding(self, selection: Selection) -> PredictorEncoding:
        columns, options = selection.columns, self.reader.options
        for name in self.predictors:
            if (levels := columns.get(name)) is not None and len(levels) < 2:
                self.excluded["constant"].append(name)
        terms = self.roles.predictor_terms
        if dropped := set(self.predictors).difference(columns):
            terms = [term for term in terms if dropped.isdisjoint(list_term_columns([term]))]
        predictors = expand_terms(self._bind_constants(terms, selection), columns)
        if not predictors:
            names = [name for names in self.excluded.values() for name in names]
            causes = [finding for k, finding in self.table.missing_causes.items() if k in names]
            raise InputError("no_predictors", names=names, findings=causes[:3])
        given = {name: columns[name] for name in self.roles.given}
        return PredictorEncoding(
            {name: columns[name] for name in list_columns(*predictors.values())},
            predictors,
            given=given,
            strata=self._find_strata(selection, given),
            text_encoding=None if options.is_utf8 else options.encoding,
            separator=None
            if (options.separator or ",") in DETECTED_SEPARATORS
            else options.separator,
        )

    def _bind_constants(self, terms: list[Term], selection: Selection) -> list[Term]:
        return bind_constants(terms, partial(_compute_mean_and_deviation, self.reader, selection))

    def _find_classes(self, columns: Mapping[str, Levels]) -> tuple[str, ...] | None:
        names = [name for name in self.response if columns[name] is not None]
        if names and self.roles.response_terms != [make_column_term(names[0])]:
            raise InputError("unusable_column.classes", name=names[0])
        return columns[names[0]] if names else None

    def _find_strata(self, selection: Selection, given: Mapping[str, Levels]) -> tuple[int, ...]:
        sizes = [len(levels or ()) for levels in given.values()]
        if len(given) < 2:
            return tuple(range(sum(sizes)))
        if math.prod(sizes) > MAX_LEVELS**2:
            raise InputError("too_many_strata", names=list(given))
        keys: set[int] = set()
        for batch, _, used in selection.iterate_batches(self.reader):
            keys.update(np.unique(compute_stratum_keys(batch, given, used)).tolist())
            if len(keys) == math.prod(sizes):
                break
        return tuple(sorted(keys))

    def _fit_imputer(self, design: Design) -> PredictorEncoding:
        """Add an imputer to the encoding, and indicators of informative missingness."""
        encoding, selection = design.encoding, design.selection
        max_rows = min(MAX_IMPUTER_ROWS, MAX_IMPUTER_CELLS // len(encoding.predictors) + 1)
        stride = math.ceil(self.table.n_rows / max_rows)
        names = [name for name, levels in encoding.columns.items() if levels is None]
        names = [name for name in names if self.missing_counts[name]]
        matrices, responses, weights, masks = [], [], [], defaultdict(list)
        statistics = ReadStatistics()
        for batch, _, used in selection.iterate_batches(self.reader):
            statistics += selection.compute_statistics(batch, used)
            used[used] = np.arange(np.count_nonzero(used)) % stride == 0
            predictors = encoding.compute_predictors(self.reader, batch, used)
            selected = [column[used] for column in predictors]
            matrices.append(np.array(selected, dtype=float).T)
            responses.append(design.compute_response(self.reader, batch, used))
            weights.append((batch.columns[selection.weights] if selection.weights else used)[used])
            for name in names:
                masks[name].append(batch.mask_missing([name])[used])
        statistics.check(self.table)
        X, row_weights = np.concatenate(matrices), np.concatenate(weights).astype(float)
        imputer = Imputer.fit(X, row_weights / row_weights.max())
        informative = select_informative_columns(
            {name: np.concatenate(parts) for name, parts in masks.items()},
            imputer.transform(X),
            _concatenate_responses(responses),
        )
        indicators = {f"{name}={MISSING_LEVEL}": ("missing", name) for name in informative}
        if clashes := indicators.keys() & encoding.predictors.keys():
            raise InputError("duplicate_predictor", name=min(clashes))
        if counts := {name: self.missing_counts[name] for name in names}:
            causes = format_counts(counts)
            self.findings.append(Finding("imputed_values", causes=causes, informative=informative))
        counts = {k: self.missing_counts[k] for k, levels in encoding.columns.items() if levels}
        if causes := format_counts(+Counter(counts)):
            self.findings.append(Finding("missing_levels", causes=causes, level=MISSING_LEVEL))
        return replace(encoding, predictors={**encoding.predictors, **indicators}, imputer=imputer)

    def _describe_design(self, design: Design) -> Iterator[Finding]:
        for kind, key in _EXCLUSION_CODES.items():
            if self.excluded[kind]:
                yield Finding(key, names=self.excluded[kind], limit=MAX_MISSING_FRACTION)
        relevant = {*design.selection.columns, *self.excluded["empty"], self.roles.groups}
        relevant.update(self.excluded["constant"])
        for by_column in (self.table.missing_causes, self.table.column_findings):
            yield from (finding for name, finding in by_column.items() if name in relevant)
        if units := [f"{name} ({item.unit})" for name, item in design.formats.items() if item.unit]:
            yield Finding("unit_columns", columns=units)
        if design.event:
            yield Finding("event_column", name=design.event, labels=design.event_labels)
        if categories := {k: levels for k, levels in design.encoding.columns.items() if levels}:
            baselines = [(name, len(levels), levels[0]) for name, levels in categories.items()]
            yield Finding("categorical_columns", columns=baselines)


def _sort_levels(levels: list[str], table: RawTable, name: str) -> tuple[str, ...]:
    order = table.get_declared_type(name).level_order
    ranks = {parse_label(level): rank for rank, level in enumerate(order)}
    return tuple(sorted(levels, key=lambda level: ranks.get(level, len(order))))


def _concatenate_responses(parts: Sequence[Response]) -> Response:
    values = [part.values for part in parts]
    event = concatenate_optional([part.event for part in parts])
    return replace(parts[0], values=np.concatenate(values), event=event)


def _compute_mean_and_deviation(
    reader: Reader, selection: Selection, expression: Expression
) -> tuple[float, float]:
    total = mean = squares = 0.0
    for batch, _, used in selection.iterate_batches(reader):
        values = evaluate_expression(expression, batch.columns)
        used = used & np.isfinite(values)
        weights = (batch.columns[selection.weights] if selection.weights else used)[used]
        if weight := float(weights.sum()):
            center = np.average(values[used].astype(float), weights=weights)
            squares += (values[used] - center) ** 2 @ weights
            squares += (center - mean) ** 2 * total * (weight / (total + weight))
            total += weight
            mean += (center - mean) * (weight / total)
    return float(mean), math.sqrt(squares / total) if squares else 1.0
