import json

import numpy as np
import pandas as pd
import pytest

from sufdim import InputError
from sufdim.io import ColumnRoles, PredictorEncoding, ReadOptions, open_dataset


def make_table(n=300, p=4, correlation=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    X += np.sqrt(correlation) * rng.normal(size=(n, 1))
    return pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + 0.3 * rng.normal(size=n))


def erase_cells(table, fraction, seed=1):
    is_missing = np.random.default_rng(seed).random(table.shape) < fraction
    return table.mask(is_missing & (table.columns != "y"))


def load_table(table, formula=None, **options):
    roles = ColumnRoles(None if formula else "y", formula=formula)
    dataset = open_dataset(table, roles, ReadOptions(**options))
    sample = dataset.load().sample
    stored = json.loads(json.dumps(dataset.design.encoding.to_dict(), allow_nan=False))
    findings = {finding.code: finding.message for finding in dataset.findings}
    return sample, PredictorEncoding.from_dict(stored), findings


@pytest.mark.parametrize(
    ("missing", "count", "expected_rows"),
    [("auto", 15, 285), ("auto", 16, 300), ("drop", 100, 200), ("impute", 1, 300)],
)
def test_strategy_decides_which_rows_are_kept(missing, count, expected_rows):
    table = make_table()
    table.loc[: count - 1, "x1"] = np.nan
    sample, encoding, findings = load_table(table, missing=missing)
    assert sample.n_rows == expected_rows
    assert np.isfinite(encoding.apply(table)).all(axis=1).sum() == expected_rows
    assert (
        f"x1 ({count})" in findings["imputed_values" if expected_rows == 300 else "incomplete_rows"]
    )


def test_rows_without_a_response_do_not_trigger_imputation():
    table = make_table()
    table.loc[:99, ["x1", "y"]] = np.nan
    sample, encoding, _ = load_table(table)
    assert (sample.n_rows, encoding.imputer) == (200, None)


@pytest.mark.parametrize("formula", [None, "y ~ exp(x0) + x1 * g + poly(x2, 2)"])
def test_new_rows_are_treated_as_training_rows(formula):
    table = make_table(correlation=0.6).assign(g=list("uvw") * 100, rare=np.nan)
    table.loc[:20, "rare"] = np.arange(21) / 7
    table = erase_cells(table, 0.1)
    sample, encoding, findings = load_table(table, formula)
    assert sample.n_rows == 300
    assert "g=(missing)" in encoding.names
    assert {"imputed_values", "missing_levels"} <= findings.keys()
    assert formula or "rare" in findings["nearly_empty_columns"]
    expected = sample.predictors.to_array()
    np.testing.assert_allclose(encoding.apply(table), expected, atol=1e-12)
    row = int(table["x0"].isna().argmax())
    np.testing.assert_allclose(encoding.apply(table.iloc[row]), expected[[row]], atol=1e-12)


def test_columns_that_were_complete_are_imputed_in_new_rows():
    table = make_table().assign(g=list("uvv") * 100)
    _, encoding, _ = load_table(table, missing="impute")
    row = encoding.apply({"x0": None, "x1": 1, "x2": 2, "x3": 3, "g": None})
    np.testing.assert_allclose(row, [[table["x0"].mean(), 1, 2, 3, 2 / 3]])


def test_imputation_keeps_the_direction_under_correlation():
    # Imputing means would shift part of the coefficient of x0 to the other predictors.
    sample, _, _ = load_table(erase_cells(make_table(4000, correlation=0.8), 0.25))
    coefficients = np.linalg.lstsq(sample.predictors.to_array(), sample.response.values)[0]
    np.testing.assert_allclose(coefficients, [1, 0, 0, 0], atol=0.08)


def test_random_missingness_rarely_adds_an_indicator():
    counts = []
    for seed in range(30):
        table = make_table(200, 6, seed=seed).assign(y=lambda t: t["y"] ** 2)
        counts.append(len(load_table(erase_cells(table, 0.15, seed + 100))[1].names) - 6)
    assert sum(counts) <= 2


@pytest.mark.parametrize("effect", ["shift", "small shift", "spread", "class"])
def test_informative_missingness_gets_an_indicator(effect):
    table, is_missing = erase_cells(make_table(600), 0.02), np.arange(600) % 4 == 0
    table["y"] = {
        "shift": table["y"] + is_missing,
        "small shift": table["y"] + 0.25 * is_missing,  # visible only given x0
        "spread": table["y"] * (1 + 2 * is_missing),
        "class": np.where(table["y"] + is_missing > 0.5, "yes", "no"),
    }[effect]
    table.loc[is_missing, "x2"] = np.nan
    sample, encoding, findings = load_table(table)
    assert encoding.names == ("x0", "x1", "x2", "x3", "x2=(missing)")
    assert encoding.variables["x2"] == (2, 4)
    assert sample.predictors.columns[4].tolist() == table["x2"].isna().tolist()
    assert "missingness for x2" in findings["imputed_values"]


def test_imputer_stores_no_covariance_with_a_rare_indicator():
    table = make_table(correlation=0.5).assign(rare=np.arange(300) == 7)
    table.loc[7, ["x0", "x1"]] = 30.0
    encoding = load_table(erase_cells(table, 0.1))[1]
    joint = {encoding.names[index] for index in encoding.imputer.joint_indices}
    assert "x0" in joint and "rare=True" not in joint


def test_streamed_table_equals_the_loaded_one(tmp_path):
    table = erase_cells(make_table(correlation=0.5).assign(g=list("uvw") * 100), 0.1)
    table[:120].to_parquet(tmp_path / "0.parquet")
    table[120:].to_parquet(tmp_path / "1.parquet")
    parts = open_dataset(tmp_path, ColumnRoles("y")).list_parts()
    actual = [b.sample.predictors.to_array() for part in parts for b in part.iterate_blocks()]
    np.testing.assert_allclose(np.concatenate(actual), load_table(table)[0].predictors.to_array())


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (np.linspace(20, 80, 300), -999),
        (np.linspace(0, 2e5, 300), -999),
        (np.linspace(20, 8000, 300), 99999),
        (np.arange(300) % 5, 99),
        (np.linspace(20, 80, 300), -32768),
    ],
)
def test_missing_code_is_refused_until_it_is_declared(values, code):
    table = make_table().assign(b=np.where(np.arange(300) % 10 == 3, code, values))
    with pytest.raises(InputError, match=f'\'b\' has {code} .*na_values="{code}".*na_values="b="'):
        load_table(table)
    for na_values in ([], "b=", {"b": []}):
        assert (load_table(table, na_values=na_values)[0].predictors.columns[4] == code).sum() == 30
    for na_values in ([code], code, f"B={code}", {"b": code}):
        sample, encoding, findings = load_table(table, na_values=na_values)
        assert "b (30)" in findings["imputed_values"]
        np.testing.assert_allclose(encoding.apply(table), sample.predictors.to_array())


@pytest.mark.parametrize(
    "values", [np.arange(300) % 100, np.arange(300) % 200 * 5 + 4, np.r_[999, np.arange(299) % 9]]
)
def test_ordinary_nines_and_single_outliers_are_numbers(values):
    assert load_table(make_table().assign(b=values))[0].n_rows == 300


def test_a_second_code_is_still_refused():
    table = make_table()
    table.loc[:9, "x0"], table.loc[10:19, "y"] = -999, 9999
    with pytest.raises(InputError, match="'y' has 9999"):
        load_table(table, na_values=[-999])


@pytest.mark.usefixtures("csv_parser")
def test_na_values_match_text_and_any_spelling_of_a_number(write_file, read_columns):
    rows = ["1,5;a;1", "2;b;2"] * 3 + ["-999,0;a;3", "Refused;b;4", "3;refused;5", "4;-999;6"]
    options = {"na_values": "-999,refused", "missing": "drop"}
    assert (
        read_columns(write_file("\n".join(["x;g;y", *rows])), options=options)["x"] == [1.5, 2] * 3
    )


def test_na_values_of_an_unknown_column_are_refused():
    with pytest.raises(InputError, match="no column 'agee'"):
        load_table(make_table(), na_values="agee=99")


@pytest.mark.parametrize(
    "change",
    [{"mean": [0]}, {"scale": [0] * 4}, {"precision": [0] * 16}, {"joint_indices": [9] * 4}],
)
def test_damaged_imputation_is_refused(change):
    stored = load_table(erase_cells(make_table(correlation=0.8), 0.1))[1].to_dict()
    with pytest.raises(InputError, match="damaged"):
        PredictorEncoding.from_dict(stored | {"imputation": stored["imputation"] | change})


def test_missing_code_in_a_later_part_is_refused(tmp_path):
    table = make_table()
    table.loc[280:, "x1"] = -999
    table[:150].to_parquet(tmp_path / "0.parquet")
    table[150:].to_parquet(tmp_path / "1.parquet")
    with pytest.raises(InputError, match="'x1' has -999"):
        list(open_dataset(tmp_path, ColumnRoles("y")).iterate_blocks())


@pytest.mark.parametrize("order", ["C", "F"])
def test_codes_and_gaps_are_found_in_the_columns_of_a_long_array(order):
    rng = np.random.default_rng(0)
    X, roles = np.asarray(rng.normal(size=(20_000, 4)), order=order), ColumnRoles("x3")
    X[7, 0] = np.nan
    sample = open_dataset(X, roles).load().sample
    assert np.array_equal(sample.predictors.to_array(), np.delete(X, 7, axis=0)[:, :3])
    X[-3:, 2] = -999
    with pytest.raises(InputError, match=r"x2.*-999|-999.*x2"):
        open_dataset(X, roles).load()
