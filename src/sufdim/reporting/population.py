"""A population analysis as plain text, or as Markdown and LaTeX for a notebook."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import sympy

from sufdim.population.algebra import Expr, Matrix, count_nodes, evaluate_precisely
from sufdim.population.analysis import Analysis, ModelDescription, OperatorResult
from sufdim.population.distribution import Check, ResponseSlice
from sufdim.population.expressions import NOISE
from sufdim.population.notation import (
    abbreviate_expression,
    format_inline,
    format_plain,
    round_significant,
)
from sufdim.population.parsing import PREDICTOR_PATTERN
from sufdim.utils.formatting import escape_text, format_count, format_list, format_table

WIDTH = 100
MAX_SHOWN = 10
# Directions are shown to three significant digits.
DIRECTION_RESOLUTION = 1e-3
_TOO_WIDE = "too wide to show; it is in the JSON"
_SOURCES = {
    "central subspace": "Central subspace",
    "formula": "Used by the formula",
    "given": "As given",
}
_STATUSES = {"pass": "Holds.", "fail": "Fails.", "undetermined": "Undetermined."}


class TextStyle:
    """Notation for a terminal."""

    def format_math(self, source: str) -> str:
        """Delimit a piece of mathematics."""
        return source

    def format_expression(self, expr: Expr) -> str:
        return format_plain(expr)

    def format_value(self, expr: Expr) -> str:
        """Format an expression as a piece of mathematics."""
        return self.format_math(self.format_expression(expr))

    def format_point(self, entries: Iterable[Expr]) -> str:
        """Format abbreviated coordinates as a piece of mathematics."""
        return self.format_math(self.format_vector(list(map(abbreviate_expression, entries))))

    def format_vector(self, entries: Sequence[Expr]) -> str:
        return f"({', '.join(map(self.format_expression, entries))})"

    def format_call(self, name: str, entries: Sequence[Expr]) -> str:
        return f"{name}{self.format_vector(entries)}"

    def format_rows(self, matrix: Matrix) -> str:
        return (
            f"[{'; '.join(', '.join(map(self.format_expression, row)) for row in matrix.tolist())}]"
        )

    def format_matrix(self, matrix: Matrix) -> str:
        """Format a matrix on one line."""
        shown = matrix.applyfunc(abbreviate_expression)
        if not any(shown):
            return "0"
        if shown == sympy.eye(shown.rows):
            return "I"
        if _is_diagonal(shown):
            return self.format_call("diag", list(shown.diagonal()))
        return self.format_rows(shown)

    def format_block(self, matrix: Matrix) -> str:
        """Format a matrix on several lines, unless it is diagonal."""
        if _is_diagonal(matrix):
            return self.format_matrix(matrix)
        cells = [list(map(format_inline, row)) for row in matrix.tolist()]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join(
            f"[{'  '.join(map(str.rjust, row, widths, strict=True))}]" for row in cells
        )

    def format_prose(self, text: str) -> str:
        return escape_text(text)

    def format_heading(self, text: str) -> str:
        return text

    def format_paragraph(self, text: str) -> str:
        return textwrap.fill(text, WIDTH, initial_indent="  ", subsequent_indent="  ")

    def format_items(self, pairs: Sequence[tuple[str, str]]) -> str:
        """Format labelled values, one per line."""
        indent = 4 + max(len(label) for label, _ in pairs)
        lines = []
        for label, value in pairs:
            parts = value.split("\n") if "\n" in value else textwrap.wrap(
                value, WIDTH - indent, break_long_words=False, break_on_hyphens=False
            )  # fmt: skip
            lines.append(f"  {label}".ljust(indent) + f"\n{' ' * indent}".join(parts))
        return "\n".join(lines)

    def format_group(self, pairs: Sequence[tuple[str, str]]) -> str:
        """Format labelled values that belong to the first of them."""
        return self.format_items(pairs)

    def format_table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        lines = textwrap.indent(format_table(header, rows), "  ")
        if max(map(len, lines.split("\n"))) <= WIDTH:
            return lines
        return "\n\n".join(self.format_items(list(zip(header, row, strict=True))) for row in rows)


class MarkdownStyle(TextStyle):
    """Notation for a notebook."""

    def format_math(self, source: str) -> str:
        return f"${source}$"

    def format_expression(self, expr: Expr) -> str:
        # In typeset mathematics, e would mean Euler's number.
        latex = sympy.latex(expr, min=-5, max=7, symbol_names={NOISE: r"\varepsilon"})
        latex = re.sub(r"\b(\d+)\.0\b", r"\1", latex)
        latex = re.sub(r"(?<=\d) (?=\\mathbf\{1\})", r" \\cdot ", latex)  # 2 times 1{...} is not 21
        # A bar would end a cell of a table, and an angle bracket would start a tag.
        return latex.replace("|", r"\vert ").replace("<", r"\lt ").replace(">", r"\gt ")

    def format_call(self, name: str, entries: Sequence[Expr]) -> str:
        return rf"\operatorname{{{name}}}{self.format_vector(entries)}"

    def format_vector(self, entries: Sequence[Expr]) -> str:
        return rf"\left({', '.join(map(self.format_expression, entries))}\right)"

    def format_rows(self, matrix: Matrix) -> str:
        body = r" \\ ".join(" & ".join(map(self.format_expression, row)) for row in matrix.tolist())
        return rf"\begin{{pmatrix}}{body}\end{{pmatrix}}"

    def format_block(self, matrix: Matrix) -> str:
        return self.format_matrix(matrix)

    def format_prose(self, text: str) -> str:
        return re.sub(r"([\\`*_|<>\[\]$])", r"\\\1", escape_text(text))

    def format_heading(self, text: str) -> str:
        return f"#### {text}\n"

    def format_paragraph(self, text: str) -> str:
        return f"{text}\n"

    def format_items(self, pairs: Sequence[tuple[str, str]]) -> str:
        return (
            "\n".join(f"- **{self.format_prose(label)}**: {value}" for label, value in pairs) + "\n"
        )

    def format_group(self, pairs: Sequence[tuple[str, str]]) -> str:
        return self.format_items(pairs[:1]) + "".join(
            f"    - {k}: {value}\n" for k, value in pairs[1:]
        )

    def format_table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        lines = [list(map(self.format_prose, header)), ["---"] * len(header), *rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def format_text(analysis: Analysis) -> str:
    """Format the analysis for a terminal."""
    return _format_document(analysis, TextStyle())


def format_markdown(analysis: Analysis) -> str:
    """Format the analysis as Markdown with typeset mathematics."""
    return _format_document(analysis, MarkdownStyle())


def format_latex(analysis: Analysis) -> str:
    """Format the model, and each operator's matrix and verdict, as one LaTeX display."""
    style = MarkdownStyle()
    lines = [f"Y &= {_format_response(analysis.model, style)}"]
    for result in analysis.operators.values():
        is_shown = result.spectrum and analysis.model.predictors.count <= MAX_SHOWN
        matrix = (
            style.format_matrix(result.spectrum.matrix)
            if result.spectrum and is_shown
            else r"\ldots"
        )
        relation = r"\approx" if result.spectrum and result.spectrum.error is not None else "="
        title, verdict = result.operator.title, result.verdict
        lines.append(rf"\text{{{title}}} &{relation} {matrix} && \text{{{verdict}}}")
    return r"$$\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}$$"


def _format_response(model: ModelDescription, style: TextStyle) -> str:
    """Format the response: typeset, or as typed but with the model's names for the predictors."""
    if isinstance(style, MarkdownStyle):
        return (
            r"\text{given values}"
            if model.formula is None
            else style.format_expression(model.formula)
        )
    return style.format_prose(_rename_predictors(model.text, model))


def format_model_repr(model: ModelDescription) -> str:
    """Format a model on one line."""
    distribution = "normal" if model.kind == "normal" else _describe_distribution(model, brief=True)
    response = _format_response(model, TextStyle())
    return f"<Model Y = {response}; p = {model.predictors.count}, {distribution}>"


def format_model_latex(model: ModelDescription) -> str:
    """Typeset the response of a model."""
    return f"$Y = {_format_response(model, MarkdownStyle())}$"


def _rename_predictors(text: str, model: ModelDescription) -> str:
    names = model.predictors.variables
    return PREDICTOR_PATTERN.sub(lambda match: str(names[int(match[1]) - 1]), text)


def _describe_distribution(model: ModelDescription, brief: bool = False) -> str:
    if model.kind == "normal":
        return "standard normal" if model.predictors.is_standard else "normal"
    description = {
        "finite": f"on {format_count(model.n_points or 0, 'point')}",
        "formulas": "defined by formulas",
        "t": f"multivariate {''.join(model.definitions)}",
        "ball": "uniform on a ball",
        "sphere": "uniform on a sphere",
        "mixture": f"the mixture {''.join(model.definitions)}",
    }[model.kind]
    return description + ", with mean 0 and covariance I" * (
        model.predictors.is_standard and not brief
    )


def _format_document(analysis: Analysis, style: TextStyle) -> str:
    conditions = [*analysis.conditions.items(), ("moments", analysis.moments)]
    verdicts = [
        (result.operator.title, style.format_prose(f"{result.verdict}. {result.reason}"))
        for result in analysis.operators.values()
    ]
    sections = {
        "Model": [_format_model(analysis.model, style)],
        "1. Target": [_format_target(analysis, style)],
        "2. Operators": [
            *_format_inverse_moments(analysis, style),
            *(_format_operator(result, analysis, style) for result in analysis.operators.values()),
        ],
        "3. Conditions, relative to the target": [
            style.format_items(
                [(k.replace("_", " ").capitalize(), _format_check(c, style)) for k, c in conditions]
            )
        ],
        "4. Verdicts": [style.format_items(verdicts)],
        "Notes": [
            style.format_paragraph(style.format_prose(finding.message))
            for finding in analysis.findings
        ],
    }
    return "\n\n".join(
        f"{style.format_heading(title)}\n" + "\n\n".join(blocks)
        for title, blocks in sections.items()
        if blocks
    )


def _format_model(model: ModelDescription, style: TextStyle) -> str:
    predictors = model.predictors
    distribution = _describe_distribution(model)
    names = [style.format_value(variable) for variable in predictors.variables]
    names = names if len(names) <= 4 else [names[0], "...", names[-1]]
    items = [
        ("Response", style.format_math(f"Y = {_format_response(model, style)}")),
        ("Predictors", f"{', '.join(names)}: {style.format_prose(distribution)}"),
    ]
    if model.kind == "formulas":
        pairs = zip(predictors.variables, model.definitions, strict=True)
        items += [
            (str(name), style.format_prose(_rename_predictors(text, model))) for name, text in pairs
        ]
    if not predictors.is_standard:
        items.append(("Mean", style.format_point(predictors.mean)))
        items.append(("Covariance", _format_matrix(predictors.covariance, style)))
    if model.formula is not None and model.formula.has(NOISE):
        noise = style.format_value(NOISE)
        items.append(("Noise", f"{noise}: standard normal, independent"))
    if model.values:
        settings = ", ".join(f"{name} = {value}" for name, value in model.values.items())
        items.append(("Parameters", style.format_prose(settings)))
    return style.format_items(items)


def _is_diagonal(matrix: Matrix) -> bool:
    # SymPy's own test takes seconds to find the sign of a long sum of normal probabilities.
    return all(i == j for i, j in matrix.todok())


def _format_matrix(matrix: Matrix, style: TextStyle) -> str:
    is_shown = matrix.rows <= MAX_SHOWN or _is_diagonal(matrix)
    return style.format_math(style.format_block(matrix)) if is_shown else _TOO_WIDE


def _format_span(rows: Matrix, model: ModelDescription, style: TextStyle) -> str:
    if not rows.rows:
        return style.format_math("0")
    scales = model.predictors.covariance.diagonal().applyfunc(sympy.sqrt)
    shown = sympy.Matrix([_scale_direction(rows[i, :], scales) for i in range(rows.rows)])
    combinations = shown @ sympy.Matrix(model.predictors.variables)
    return style.format_math(style.format_call("span", list(combinations)))


def _scale_direction(row: Matrix, scales: Matrix) -> Matrix:
    """Scale a numerical direction so that its main entry is 1, and drop negligible ones."""
    if not row.has(sympy.Float):
        denominator = max(map(sympy.denom, row), key=evaluate_precisely)
        cleared = (
            row * denominator
            if count_nodes(denominator) < 4 and evaluate_precisely(denominator) < 20
            else row
        )
        return cleared.applyfunc(lambda entry: abbreviate_expression(entry, 24))
    sizes = [abs(float(entry * spread)) for entry, spread in zip(row, scales, strict=True)]
    main = row[sizes.index(max(sizes))]
    entries = [
        (entry / main).evalf(3) if magnitude > DIRECTION_RESOLUTION * max(sizes) else 0
        for entry, magnitude in zip(row, sizes, strict=True)
    ]
    return sympy.Matrix(
        [[round(x) if abs(abs(x) - 1) < DIRECTION_RESOLUTION else x for x in entries]]
    )


def _format_target(analysis: Analysis, style: TextStyle) -> str:
    span = _format_span(analysis.target, analysis.model, style)
    return style.format_items([
        (_SOURCES[analysis.target_source], f"{span}, of dimension {analysis.dimension}"),
        ("Sufficiency", _format_check(analysis.sufficiency, style)),
    ])  # fmt: skip


def _format_check(check: Check, style: TextStyle) -> str:
    return style.format_prose(f"{_STATUSES[check.status]} {check.message}")


def _select_coordinates(matrices: list[Matrix]) -> list[int]:
    """Return all coordinates if p <= 4, and otherwise those in which a matrix is not zero."""
    p = matrices[0].rows
    used = [i for i in range(p) if any(any(m[i, :]) for m in matrices)]
    return used if p > 4 and used else list(range(p))


def _format_inverse_moments(analysis: Analysis, style: TextStyle) -> Iterator[str]:
    table, p = analysis.working, analysis.model.predictors.count
    if not table.strata:
        return
    shown = _select_coordinates(
        [s.mean.row_join(s.covariance - sympy.eye(p)) for s in table.strata]
    )
    if len(shown) > MAX_SHOWN:
        yield style.format_paragraph(f"The working is {_TOO_WIDE}.")
        return
    caption = "The working" if table.exact else "The working (numerical, on a few wide slices)"
    if len(shown) < p:
        caption += f", for {_format_coordinates(shown)} (Y tells nothing of the rest)"
    if table.index is not None:
        caption += f", with {style.format_math(f'u = {style.format_expression(table.index)}')}"
    if table.omitted:
        caption += f", leaving out the {table.omitted:,} highest values of Y"
    rows = [
        [
            _format_event(stratum, style),
            _format_probability(stratum, style),
            style.format_point(stratum.mean[shown, :]),
            style.format_math(style.format_matrix(stratum.covariance[shown, shown])),
        ]
        for stratum in table.strata
    ]
    yield style.format_paragraph(f"{caption}:")
    yield style.format_table(["Y", "Probability", "E[Z | Y]", "Cov(Z | Y)"], rows)


def _format_probability(stratum: ResponseSlice, style: TextStyle) -> str:
    probability = style.format_value(abbreviate_expression(stratum.probability))
    if not stratum.is_continuous:
        return probability
    return f"continuous, {probability} in total" if stratum.interval else "continuous"


def _format_coordinates(indices: list[int]) -> str:
    return format_list((f"Z{i + 1}" for i in indices), max_items=5)


def _format_event(stratum: ResponseSlice, style: TextStyle) -> str:
    parts = (
        []
        if stratum.response is None
        else [style.format_expression(abbreviate_expression(stratum.response))]
    )
    if stratum.interval:
        low, quantity, high = (
            style.format_expression(abbreviate_expression(part, 24)) for part in stratum.interval
        )
        below, at_most = (r"\lt", r"\le") if isinstance(style, MarkdownStyle) else ("<", "<=")
        bounded = [not end.is_infinite for end in stratum.interval[::2]]
        parts.append(f"{low} {below} " * bounded[0] + quantity + f" {at_most} {high}" * bounded[1])
    return " for ".join(map(style.format_math, parts))


def _format_number(value: Expr, style: TextStyle, max_length: int = 64) -> str:
    shown = abbreviate_expression(value, max_length)
    if shown.is_Integer or shown.is_Float or value.free_symbols:
        return style.format_value(shown)
    return style.format_math(
        f"{style.format_expression(shown)} = {style.format_expression(round_significant(value))}"
    )


def _format_with_error(value: Expr, error: float, style: TextStyle) -> str:
    if not value:
        return style.format_math("0")
    return f"{style.format_value(round_significant(value))} ± {error:.1e}"


def _format_operator(result: OperatorResult, analysis: Analysis, style: TextStyle) -> str:
    spectrum, title = result.spectrum, result.operator.title
    if spectrum is None:
        return style.format_items([(title, "no value; see its verdict")])
    matrix, values = spectrum.matrix, spectrum.eigenvalues
    if spectrum.error is None:
        origin = f"exact: {spectrum.method}"
        eigenvalues = [_format_number(value, style) for value in values]
    else:
        origin = f"numerical, error at most {spectrum.error:.1e}: {spectrum.method}"
        pairs = zip(values, spectrum.eigenvalue_errors, strict=True)
        eigenvalues = [_format_with_error(*pair, style) for pair in pairs]
        decimals = max(1 - sympy.floor(sympy.log(spectrum.error, 10)), 0) if spectrum.error else 0
        matrix = matrix.applyfunc(lambda entry: round(float(entry), int(decimals)) or 0)
    if (zeros := values.count(0)) > 3:
        eigenvalues[-zeros:] = [f"{style.format_math('0')} ({zeros} times)"]
    shown = _select_coordinates([matrix])
    label = "matrix" if len(shown) == len(values) else f"on {_format_coordinates(shown)}"
    rank = f"{'at least ' * bool(spectrum.unresolved)}{spectrum.rank}"
    items = [
        (title, style.format_prose(origin)),
        (label, _format_matrix(matrix[shown, shown], style)),
        ("eigenvalues", ", ".join(eigenvalues)),
        (
            "rank",
            f"{rank}, with gap {_format_number(spectrum.gap, style, 16)}"
            if spectrum.rank
            else rank,
        ),
    ]
    if spectrum.rank:
        rows = analysis.target if result.verdict == "recovers" else spectrum.directions
        items.append(("eigenspace", _format_span(rows, analysis.model, style)))
    return style.format_group(items)
