"""The answer for a non-specialist: what predicts the response, which way, how well, how sure.

Each sentence reads one field of the analysis, the same one that the tables show.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sufdim.analysis.effects import Effect, describe_effect
from sufdim.analysis.results import AnalysisResult
from sufdim.evaluation import MIN_SKILL_KEPT, DirectionPattern, Prediction, VariableImportance
from sufdim.reporting.messages.analysis import SCORE_NAMES
from sufdim.utils.formatting import escape_text, format_count, format_list

NUMBER_WORDS = ["no", "one", "two", "three", "four", "five", "six", "seven", "eight"]
# Conventional: the headline names this many variables at most, each with at least this fraction
# of the largest importance.
MAX_NAMED_VARIABLES, MIN_RELATIVE_IMPORTANCE = 4, 0.05
# Conventional: an importance above this fraction of a named one is named with it.
TIE_RATIO = 0.8
# Conventional: others stand in for a predictor if its importance is less than this fraction of the
# skill that it has alone.
MAX_OVERLAP_FRACTION = 0.25
# Conventional: predictors are named with the most correlated one from this fraction of its value.
MIN_RELATIVE_CORRELATION = 0.8
# Conventional: prediction is called weak below this skill.
MAX_WEAK_SKILL = 0.1
TREND_VERBS = {
    "up": "rises with",
    "down": "falls with",
    "u": "is lowest at middle values of",
    "peak": "is highest at middle values of",
    "mixed": "has no simple trend in",
}
LEVEL_VERBS = {"up": "is higher for", "down": "is lower for"}


def write_title(analysis: AnalysisResult) -> str:
    """Name what was analyzed."""
    given = f", within levels of {format_list(analysis.given)}" if analysis.given else ""
    counts = format_count(analysis.n_rows, "row")
    if analysis.event_count is not None:
        counts += ", censored"
    predictors = format_count(len(analysis.predictors), "predictor")
    return f"{format_list(analysis.response, 4)} on {predictors}{given} ({counts})"


def write_summary(analysis: AnalysisResult) -> list[str]:
    """Return the paragraphs of the answer."""
    if not analysis.dimension:
        return [" ".join(_describe_no_direction(analysis))]
    paragraphs = [
        _describe_variables(analysis),
        _describe_score(analysis),
        _describe_reduction(analysis),
    ]
    return [text for sentences in paragraphs if (text := " ".join(sentences))]


def select_leading_variables(analysis: AnalysisResult) -> list[VariableImportance]:
    """Return the top rows of the importance table, down to about the last that is clearly above 0.

    No row is skipped, since a small but precise importance must not outrank a large, vague one.
    """
    rows = analysis.variable_importance[:MAX_NAMED_VARIABLES]
    # Without a clear row, the first counts if it exceeds about one standard error.
    if not rows or rows[0].importance <= (rows[0].high - rows[0].low) / 4:
        return []
    rows = tuple(r for r in rows if r.importance >= MIN_RELATIVE_IMPORTANCE * rows[0].importance)
    smallest = min((row.importance for row in rows if row.low > 0), default=rows[0].importance)
    return [row for row in rows if row.importance >= TIE_RATIO * smallest]


def name_variables(analysis: AnalysisResult, row: VariableImportance) -> str:
    """Name a variable, or near-duplicates after the one that correlates most with the scores."""
    first, *others = order_variables(analysis, row)
    return escape_text(first) + (f" (with {format_list(others, 3)})" if others else "")


def find_effect(analysis: AnalysisResult, row: VariableImportance) -> tuple[str, Effect]:
    """Return the variable that names a row of the importance table, and the effect along it."""
    name = order_variables(analysis, row)[0]
    return name, describe_effect(analysis.plot_data, row, name)


def describe_pattern(analysis: AnalysisResult, pattern: DirectionPattern) -> str:
    """Say in a sentence what a direction does."""
    subject, response = _name_outcome(analysis, pattern.outcome_index), _name_response(analysis)
    if pattern.effect == "faint":
        return "Its effect is too faint to describe."
    if pattern.effect == "shape":
        return f"It changes the shape of the distribution of {response}."
    if pattern.effect == "spread":
        more, less = "varies more", "varies less"
    elif analysis.event_count is not None:
        more, less = "is longer", "is shorter"
    else:
        more, less = "is higher", "is lower"
    moment = "the spread of " * (pattern.effect == "spread")
    return {
        "up": f"Higher scores: {subject} {more}.",
        "down": f"Higher scores: {subject} {less}.",
        "u": f"Scores far from the middle, either way: {subject} {more} (a U).",
        "peak": f"Scores near the middle: {subject} {more} (an inverted U).",
        "mixed": f"It moves {moment}{subject}, but not simply up or down.",
    }[pattern.trend]


def _name_response(analysis: AnalysisResult) -> str:
    return format_list(analysis.response, 4)


def _name_outcome(analysis: AnalysisResult, index: int) -> str:
    """Name the quantity whose trend is described: a response, or the chance of a class."""
    classes = analysis.classes
    if classes is None:
        return escape_text(analysis.response[index])
    if len(classes) > 2 and analysis.plot_data.sample.response.ordered:
        return f"the level of {_name_response(analysis)}"
    label, response = escape_text(classes[index]), _name_response(analysis)
    if label.casefold() == response.casefold():
        return f"the chance of {label}"
    return f"the chance that {response} is {label}"


def order_variables(analysis: AnalysisResult, row: VariableImportance) -> list[str]:
    """Order near-duplicates by their correlation with the scores."""
    correlations = analysis.target.correlations
    return sorted(row.variables, key=lambda name: -correlations[[*analysis.variables[name]]].max())


def _count_directions(count: int) -> str:
    return f"{_spell_number(count)} direction{'s' * (count != 1)}"


def _spell_number(number: int) -> str:
    return NUMBER_WORDS[number] if number < len(NUMBER_WORDS) else str(number)


def _describe_no_direction(analysis: AnalysisResult) -> Iterator[str]:
    response, prediction = _name_response(analysis), analysis.prediction
    yield f"No combination of the predictors stands out from noise as informative on {response}."
    if prediction is not None and prediction.falls_short:
        name, score = SCORE_NAMES[prediction.score_name], prediction.flexible.score.value
        yield f"A flexible model on all of them does predict held-out rows ({name} {score:z.2f})."
    elif analysis.completeness == "complete":
        yield "A strong dependence would have shown, but a weak one may still exist."
    elif analysis.completeness == "misses_little":
        yield "A separate test does find signs of dependence, so more rows may reveal one."
    else:
        yield "These rows cannot rule one out."


def _describe_variables(analysis: AnalysisResult) -> Iterator[str]:
    leading, response = select_leading_variables(analysis), _name_response(analysis)
    correlated = _select_correlated_predictors(analysis)
    replaceable = [j for j in correlated if _is_replaceable(analysis, j)]
    is_established = bool(leading) and leading[0].low > 0
    if correlated[0] in replaceable and _are_all_minor(analysis, is_established):
        # Importances that are all near 0 are ranked by their noise.
        yield f"The predictors overlap, so no single one is essential for predicting {response}."
        yield f"Overall, {_describe_correlations(analysis, replaceable)}."
        return
    if not leading:
        opening = (
            "Held-out rows single out no variable"
            if analysis.prediction
            else "The rows are too few to rank the variables"
        )
        names = format_list(analysis.predictors[j] for j in correlated)
        yield f"{opening}. The leading direction correlates most with {names}."
        return
    names = format_list(name_variables(analysis, row) for row in leading)
    verb, doubt = "matters", ""
    if not is_established:
        verb, doubt = "seems to matter", ", though these rows cannot establish it"
    yield f"What {verb} most for predicting {response} is {names}{doubt}."
    yield from _describe_trends(analysis, leading)
    named = {j for row in leading for name in row.variables for j in analysis.variables[name]}
    if unnamed := [j for j in replaceable if j not in named]:
        yield (
            f"Overall, {_describe_correlations(analysis, unnamed)}, but other predictors carry "
            "much the same information."
        )


def _select_correlated_predictors(analysis: AnalysisResult) -> list[int]:
    """Return up to three predictors that correlate most with the leading direction."""
    sizes = np.abs(analysis.target.leading_correlations)
    first, *others = np.argsort(-sizes)[:3].tolist()
    return [first, *(j for j in others if sizes[j] > MIN_RELATIVE_CORRELATION * sizes[first])]


def _is_replaceable(analysis: AnalysisResult, index: int) -> bool:
    """Tell whether a predictor predicts on its own, but has little importance beside the others."""
    prediction = analysis.prediction
    if prediction is None or not prediction.has_skill:
        return False
    skill = prediction.by_dimension[1].score.value - prediction.by_dimension[0].score.value
    limit = MAX_OVERLAP_FRACTION * skill * analysis.target.leading_correlations[index] ** 2
    return all(
        row.importance < limit
        for row in analysis.variable_importance
        if any(index in analysis.variables[name] for name in row.variables)
    )


def _are_all_minor(analysis: AnalysisResult, is_established: bool) -> bool:
    """Tell whether the largest importance is negligible, or is both small and uncertain."""
    prediction = analysis.prediction
    assert prediction is not None
    fraction = 1 - MIN_SKILL_KEPT if is_established else MAX_OVERLAP_FRACTION
    limit = fraction * (prediction.model.score.value - prediction.chance)
    return all(row.importance < limit for row in analysis.variable_importance)


def _describe_correlations(analysis: AnalysisResult, indices: Sequence[int]) -> str:
    pattern, correlations = analysis.target.patterns[0], analysis.target.leading_correlations
    if pattern.effect != "mean" or pattern.trend not in LEVEL_VERBS:
        names = format_list(analysis.predictors[j] for j in indices)
        return f"{_name_response(analysis)} is related to {names}"
    phrases = [
        _phrase_trend(
            analysis, j, "up" if (correlations[j] > 0) == (pattern.trend == "up") else "down"
        )
        for j in indices
    ]
    return f"{_name_outcome(analysis, pattern.outcome_index)} {_join_phrases(phrases)}"


def _phrase_trend(analysis: AnalysisResult, index: int, trend: str) -> tuple[str, str]:
    """Return a verb, and the name of a predictor before any power transformation."""
    encoding = analysis.plot_data.reduction.encoding
    verbs = TREND_VERBS | LEVEL_VERBS if encoding.indicators[index] else TREND_VERBS
    return verbs[trend], encoding.names[index]


def _join_phrases(phrases: Sequence[tuple[str, str]]) -> str:
    """Join pairs of a verb and its object, writing each verb once."""
    objects = defaultdict(list)
    for verb, name in phrases:
        objects[verb].append(name)
    *first, last = (f"{verb} {format_list(names)}" for verb, names in objects.items())
    return ", ".join([*first, f"and {last}"]) if first else last


def _describe_trends(analysis: AnalysisResult, rows: list[VariableImportance]) -> Iterator[str]:
    phrases = defaultdict(list)
    for row in rows:
        if row.effect != "mean" or not row.low > 0:
            continue
        name, effect = find_effect(analysis, row)
        subject = _name_outcome(analysis, effect.outcome_index)
        if effect.levels is not None:
            highest, lowest = map(escape_text, effect.levels)
            phrases[subject].append((LEVEL_VERBS["up"], f"{name}={highest} (against {lowest})"))
        elif effect.trend in TREND_VERBS:
            index = analysis.variables[name][0]
            phrases[subject].append(_phrase_trend(analysis, index, effect.trend))
    if clauses := [f"{subject} {_join_phrases(each)}" for subject, each in phrases.items()]:
        yield f"Other things being equal, {'; '.join(clauses)}."
    spread = [row for row in rows if row.effect == "spread" and row.low > 0]
    if names := [order_variables(analysis, row)[0] for row in spread]:
        yield f"How much {_name_response(analysis)} varies depends on {format_list(names)}."


def _describe_score(analysis: AnalysisResult) -> Iterator[str]:
    prediction = analysis.prediction
    if prediction is None:
        yield "There are too few independent rows to test the predictions."
        return
    model, score, name = (
        prediction.model,
        prediction.model.score,
        SCORE_NAMES[prediction.score_name],
    )
    figure = (
        f"{name} {score.value:z.2f}, 95% interval {score.low:z.2f} to {min(score.high, 1):z.2f}"
    )
    if prediction.metric == "concordance":
        result = f"puts {model.metric:.0%} of pairs in the right order, against 50% by guessing"
    elif prediction.metric == "r2":
        share = "over 99%" if model.metric > 0.995 else f"{max(model.metric, 0):.0%}"
        result = f"explains {share} of the variance"
    else:
        counting, guess = "", "always naming the commonest class"
        if prediction.metric == "balanced_accuracy":
            counting, guess = " (each class counting equally)", "guessing"
        result = (
            f"classifies {model.metric:.0%} correctly{counting}, against {prediction.baseline:.0%} "
            f"by {guess}"
        )
        figure = f"AUC {model.auc:.2f}; {figure}"
    is_about_spread = model.spread > score.value
    if not prediction.has_skill:
        yield "The model is not clearly better than a constant guess."
    elif score.high - prediction.chance < MAX_WEAK_SKILL * (1 - prediction.chance):
        yield "Prediction is weak." if not is_about_spread else "The mean is hardly predictable."
    yield f"On held-out rows, the model {result} ({figure})."
    if prediction.has_skill and is_about_spread:
        yield f"Mostly it predicts how much {_name_response(analysis)} varies."
    yield (
        f"For comparison, {name_linear_model(prediction)} reaches {name} "
        f"{prediction.linear.score.value:z.2f} and a flexible model "
        f"{prediction.flexible.score.value:z.2f}."
    )


def name_linear_model(prediction: Prediction) -> str:
    """Name the linear baseline of this kind of response."""
    kinds = {"r2": "linear", "brier_skill": "logistic", "concordance": "Cox"}
    return f"{kinds[prediction.score_name]} regression"


def _describe_reduction(analysis: AnalysisResult) -> Iterator[str]:
    target, practical = analysis.target, analysis.practical_dimension
    yield _describe_dimension(analysis)
    if practical == 1:
        yield describe_pattern(analysis, target.patterns[0])
    if target.origin == "estimated" and analysis.completeness != "full_space":
        angle = target.round_angle_bound(practical)
        subject = "the direction's" if practical == 1 else "the directions'"
        if angle is None:
            yield f"These rows cannot bound {subject} error."
        else:
            yield f"With 95% confidence {subject} error is under {angle}° (90° would be unrelated)."
    yield _describe_completeness(analysis)


def _describe_dimension(analysis: AnalysisResult) -> str:
    dimension, practical, prediction = (
        analysis.dimension,
        analysis.practical_dimension,
        analysis.prediction,
    )
    gloss = "a weighted sum" if practical == 1 else "weighted sums"
    subject = f"{_count_directions(practical).capitalize()} ({gloss} of the predictors)"
    origin = "you gave" if analysis.target.origin == "given" else "you asked for"
    if prediction is None or practical == dimension:
        verb = "is" if dimension == 1 else "are"
        if analysis.is_dimension_estimated:
            return f"{subject} {verb} detectable."
        return f"{subject} {verb} what {origin}."
    kept = prediction.by_dimension[practical].kept
    claim = f"{subject} keep{'s' * (practical == 1)} {kept:.0%} of what"
    if not analysis.is_dimension_estimated:
        return f"{claim} the {_spell_number(dimension)} that {origin} can predict."
    whole = (
        f"the {_spell_number(dimension)} found predict"
        if prediction.falls_short
        else "can be predicted"
    )
    surplus, verb = dimension - practical, "is" if dimension == practical + 1 else "are"
    return f"{claim} {whole}; {_spell_number(surplus)} more {verb} detectable."


def _describe_completeness(analysis: AnalysisResult) -> str:
    prediction = analysis.prediction
    gap = 0.0 if prediction is None else prediction.shortfall.value
    directions = "the direction" + "s" * (analysis.dimension > 1)
    unmeasured = (
        "" if prediction is None else ", but the flexible model gains nothing clear from it"
    )
    return {
        "full_space": "There are as many directions as predictors, so nothing is left out."
        + " The flexible model's lead comes from a closer fit."
        * bool(prediction and prediction.falls_short),
        "loses_skill": f"Using only {directions} misses information, and costs {gap:.2f} in score.",
        "fit_falls_short": (
            f"The flexible model is better by {gap:.2f}, from a closer fit or from a direction "
            "that was not detected."
        ),
        "misses_little": f"A test detects some dependence beyond {directions}{unmeasured}.",
        "complete": "There is no sign that a further direction matters.",
        "unknown": "A further direction cannot be ruled out.",
    }[analysis.completeness]
