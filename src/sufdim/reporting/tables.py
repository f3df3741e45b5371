"""The report as plain values for JSON, and as data frames. Every key and label is public."""

from collections.abc import Callable
from typing import Any

from sufdim.analysis.results import AnalysisResult, OperatorAssessment, OperatorCost, Target
from sufdim.evaluation import NEGLIGIBLE_DIFFERENCE, ModelScore, Prediction, VariableImportance
from sufdim.reporting.summary import describe_pattern, name_linear_model, write_summary
from sufdim.utils.errors import InputError, import_optional
from sufdim.utils.formatting import format_count
from sufdim.utils.results import to_json_value

type Records = dict[str, dict[str, Any]]  # the cells of each row, by its label


def serialize_report(analysis: AnalysisResult) -> dict[str, Any]:
    """Return everything but the rows behind the plots, with None for what is not a number."""
    recommendation, conditions = analysis.recommendation, analysis.conditions
    content = {
        "summary": " ".join(write_summary(analysis)),
        "recommendation": {
            "method": recommendation.method,
            "action": recommendation.action,
            "reason": recommendation.reason,
        },
        "n_rows": analysis.n_rows,
        "response": analysis.response,
        "classes": analysis.classes,
        "predictors": analysis.predictors,
        "given": analysis.given,
        "variable_importance": list(map(_serialize_importance, analysis.variable_importance)),
        "dimension": analysis.dimension,
        "practical_dimension": analysis.practical_dimension,
        "completeness": analysis.completeness,
        "directions": analysis.directions,
        "target": _serialize_target(analysis, analysis.target),
        "sufficiency": analysis.sufficiency.to_dict(),
        "conditions": {
            "linearity": conditions.linearity.to_dict(),
            "constant_variance": conditions.constant_variance.to_dict(),
        },
        "operators": {
            name: _serialize_operator(result) for name, result in analysis.operators.items()
        },
        "prediction": analysis.prediction and _serialize_prediction(analysis.prediction),
        "findings": analysis.findings,
    }
    return dict(to_json_value(content))


def make_frame(analysis: AnalysisResult, name: str) -> Any:
    """Return one of the report's tables as a pandas data frame with a labeled index."""
    if name not in FRAMES:
        raise InputError("unknown_frame", name=name, names=list(FRAMES))
    index_name, list_records = FRAMES[name]
    frame = import_optional("pandas", "pandas").DataFrame.from_dict(list_records(analysis), "index")
    return frame.rename_axis(index_name)


def list_model_scores(prediction: Prediction) -> list[tuple[str, ModelScore]]:
    """Label the rows of the table of held-out scores."""
    rows = [(format_count(d, "direction"), s) for d, s in enumerate(prediction.by_dimension)]
    # Without strata, dimension 0 is the constant prediction, which needs no row.
    if len(rows) > 1 and abs(rows[0][1].score.value - prediction.chance) < NEGLIGIBLE_DIFFERENCE:
        del rows[0]
    if prediction.model.score != prediction.by_dimension[-1].score:
        rows.append(("dimension chosen in each fold", prediction.model))
    return [
        *rows,
        (name_linear_model(prediction), prediction.linear),
        ("flexible model", prediction.flexible),
    ]


def _serialize_importance(row: VariableImportance) -> dict[str, Any]:
    return {
        "variables": list(row.variables),
        "importance": row.importance,
        "low": row.low,
        "high": row.high,
        "effect": row.effect,
        "trend": row.trend,
    }


def _serialize_target(analysis: AnalysisResult, target: Target) -> dict[str, Any]:
    loadings = target.loadings
    patterns = [
        {
            "effect": each.effect,
            "trend": each.trend,
            "description": describe_pattern(analysis, each),
        }
        for each in target.patterns
    ]
    return {
        "origin": target.origin,
        "angle_bound": target.angle_bound,
        "angle_bounds": target.angle_bounds,
        "converged": target.converged,
        "patterns": patterns,
        "loadings": {"value": loadings.value, "lower": loadings.lower, "upper": loadings.upper},
        "shares": target.shares,
        "importance": target.importance,
        "correlations": target.correlations,
        "path": target.path and target.path.get_columns(),
    }


def _serialize_operator(result: OperatorAssessment) -> dict[str, Any]:
    return {
        "title": result.title,
        "pattern": result.pattern,
        "conditions": result.conditions,
        "verdict": result.verdict,
        "reason": result.reason,
        "guaranteed": result.guaranteed,
        "rank": result.rank,
        "rank_capped": result.rank_capped,
        "n_slices": result.n_slices,
        "eigenvalues": result.eigenvalues,
        "eigenvalue_lower": result.eigenvalue_lower,
        "eigenvalue_upper": result.eigenvalue_upper,
        "gaps": result.gaps,
        "gap": result.gap,
        "directions": result.directions,
        "loadings": result.loadings,
        "angle": result.angle,
        "angles": result.angles,
        "visibility": result.visibility,
        "angle_bound": result.angle_bound,
        "reliable": result.reliable,
        "cost": result.cost and _serialize_cost(result.cost),
    }


def _serialize_cost(cost: OperatorCost) -> dict[str, Any]:
    return {
        "dimension": cost.dimension,
        "score": cost.score,
        "loss": cost.loss.value,
        "loss_error": cost.loss.error,
        "kept": cost.kept,
        "adequate_dimension": cost.adequate_dimension,
    }


def _serialize_prediction(prediction: Prediction) -> dict[str, Any]:
    return {
        "metric": prediction.metric,
        "reduced": prediction.reduced,
        "full": prediction.full,
        "baseline": prediction.baseline,
        "difference_error": prediction.difference_error,
        "refitted": prediction.refitted,
        "n_rows": prediction.n_rows,
        "n_held_out": prediction.n_held_out,
        "score_name": prediction.score_name,
        "has_skill": prediction.has_skill,
        "model": _serialize_score(prediction.model),
        "linear": _serialize_score(prediction.linear),
        "flexible": _serialize_score(prediction.flexible),
        "by_dimension": [
            {"dimension": dimension, **_serialize_score(score)}
            for dimension, score in enumerate(prediction.by_dimension)
        ],
    }


def _serialize_score(score: ModelScore) -> dict[str, float]:
    return {
        "score": score.score.value,
        "error": score.score.error,
        "metric": score.metric,
        "auc": score.auc,
        "spread": score.spread,
        "kept": score.kept,
    }


def _list_importance(analysis: AnalysisResult) -> Records:
    rows = map(_serialize_importance, analysis.variable_importance)
    return {", ".join(row.pop("variables")): row for row in rows}


def _list_scores(analysis: AnalysisResult) -> Records:
    rows = list_model_scores(analysis.prediction) if analysis.prediction else []
    return {label: _serialize_score(score) for label, score in rows}


def _list_loadings(analysis: AnalysisResult) -> Records:
    loadings = analysis.target.loadings
    parts = {"": loadings.value, "_low": loadings.lower, "_high": loadings.upper}
    return {
        analysis.predictors[j]: {
            f"direction{k + 1}{suffix}": values[k, j]
            for k in range(analysis.dimension)
            for suffix, values in parts.items()
        }
        for j in analysis.rank_predictors()
    }


def _list_checks(analysis: AnalysisResult) -> Records:
    checks = {
        "sufficiency": analysis.sufficiency.to_dict(),
        "linearity": analysis.conditions.linearity.to_dict(),
        "constant_variance": analysis.conditions.constant_variance.to_dict(),
    }
    keys = ("status", "p_value", "effect", "reason")
    return {name: {key: check[key] for key in keys} for name, check in checks.items()}


def _list_operators(analysis: AnalysisResult) -> Records:
    keys = ("verdict", "guaranteed", "rank", "gap", "angle", "angle_bound", "reliable")
    rows = {name: _serialize_operator(result) for name, result in analysis.operators.items()}
    return {
        name: {key: row[key] for key in keys} | (row["cost"] or {}) | {"reason": row["reason"]}
        for name, row in rows.items()
    }


# The name of each frame's index, and the function that lists its rows.
FRAMES: dict[str, tuple[str, Callable[[AnalysisResult], Records]]] = {
    "importance": ("variable", _list_importance),
    "scores": ("model", _list_scores),
    "loadings": ("predictor", _list_loadings),
    "checks": ("check", _list_checks),
    "operators": ("operator", _list_operators),
}
