import numpy as np
import pandas as pd
import pytest

from sufdim import InputError
from sufdim.io import ColumnRoles, ReadOptions, open_dataset

N = 60
RNG = np.random.default_rng(0)
BASE = {"x": RNG.normal(size=N), "y": RNG.normal(size=N)}


def repeat_cells(*cells):
    return [cells[k % len(cells)] for k in range(N)]


def load_table(columns, response="y", missing="auto", **roles):
    dataset = open_dataset(
        BASE | columns, ColumnRoles(response, **roles), ReadOptions(missing=missing)
    )
    return dataset.load(), {finding.code: finding.message for finding in dataset.findings}


DATES = ["2024-01-0{}", "{}/2/24", "0{}.02.2024", "{} March 2024", "Mar {}, 2024", "{}-Mar-24"]
DATES += ["2024-01-02T0{}:00:00Z", "Tue, {} Jan 2024 10:00", "2024年1月{}日", "{}:30 PM"]
EXCLUDED_COLUMNS = [
    ("name", [f"p{k}" if k else None for k in range(N)], "identifier"),
    ("batch", [f"2020_{k}" for k in range(N)], "identifier"),
    ("Patient ID", [k // 2 for k in range(N)], "identifier"),
    ("patientId", list(range(N)), "identifier"),
    ("No.", list(range(N)), "identifier"),
    ("visit_date", repeat_cells(20240101, 20240102), "date"),
    *(("when", repeat_cells(form.format(1), form.format(2)), "date") for form in DATES),
    ("notes", repeat_cells("", "NA"), "empty"),
    ("site", repeat_cells("here", ""), "constant"),
]


@pytest.mark.parametrize(("name", "cells", "kind"), EXCLUDED_COLUMNS)
def test_columns_left_out_cost_no_rows_and_are_reported(name, cells, kind):
    block, findings = load_table({name: cells})
    assert (block.sample.predictors.names, block.sample.predictors.n_rows) == (("x",), N)
    assert name in findings[f"{kind}_columns"]


@pytest.mark.parametrize(
    ("name", "cells", "names"),
    [
        ("time", list(range(N)), ["time"]),
        ("acid", list(range(N)), ["acid"]),
        ("index", RNG.random(N), ["index"]),
        ("case", repeat_cells(0, 1), ["case"]),
        ("pain", repeat_cells("None", "Mild", "Severe"), ["pain=None", "pain=Severe"]),
        ("dose", repeat_cells("5 mg", "10 mg"), ["dose=5 mg"]),
        (
            "room",
            [f"{k % 4}{'ABC'[k % 3]}" for k in range(N)],
            [f"room={k}{c}" for k in range(4) for c in "ABC"][1:],
        ),
        ("month", repeat_cells("May", "June"), ["month=May"]),
        ("grade", repeat_cells("Good", "Poor", "Average"), ["grade=Good", "grade=Poor"]),
        ("sign", repeat_cells("+", "-"), ["sign=-"]),
        (
            "cylinders",
            pd.Series(repeat_cells(8, 12, 4), dtype="category"),
            ["cylinders=8", "cylinders=12"],
        ),
    ],
)
def test_columns_that_are_used(name, cells, names):
    assert list(load_table({name: cells})[0].sample.predictors.names) == ["x", *names]


@pytest.mark.parametrize(
    ("cells", "roles", "message"),
    [
        ([f"{k} kg" for k in range(N)], {}, "'0 kg' in row 1 .* not a number"),
        (repeat_cells("<0.5", "<0.5", "<0.5", "0.7", "0.9"), {}, "'<0.5' in row 1 .* not a number"),
        (BASE["x"] * 1j, {}, "complex"),
        (repeat_cells("AA", "Aa", "aa"), {}, "both 'AA' and 'Aa'.*categorical"),
        (repeat_cells("2024-01-01"), {"predictors": "c"}, "holds dates"),
        (repeat_cells(""), {"response": "c"}, "no values"),
        ([f"p{k}" for k in range(N)], {"response": "c"}, "like an identifier"),
        (repeat_cells("a", "b"), {"response": "y,c"}, "only response"),
        (repeat_cells(1, -1), {"weights": "c"}, "negative .* row 2"),
        (repeat_cells(1, 2), {"predictors": "x,y"}, "both the response and a predictor"),
        (repeat_cells(1, 2), {"response": "yy"}, "no column 'yy'.*Did you mean 'y'"),
        (repeat_cells(1, 2), {"response": None}, "Name the response"),
        (repeat_cells(1, 2), {"exclude": "x,c"}, "No predictor"),
        ([1, 2] + [None] * (N - 2), {"missing": "drop"}, r"too few rows.*c \(58\).*exclude"),
        (["a", "b"] * 2 + [None] * (N - 4), {"missing": "drop"}, r"too few rows.*c \(56\)"),
        ([1, 2], {}, "same length"),
    ],
)
def test_refusals(cells, roles, message):
    with pytest.raises(InputError, match=message):
        load_table({"c": cells}, **roles)


@pytest.mark.parametrize(
    ("name", "last", "is_used"),
    [("X", N, False), ("athlete", N, False), ("athlete", 1.6, True), ("day", N, True)],
)
def test_a_first_column_that_counts_the_rows(name, last, is_used):
    block = open_dataset({name: [*range(1, N), last]} | BASE, ColumnRoles("y")).load()
    assert (name in block.sample.predictors.names) == is_used


def test_categorical_keeps_every_spelling_apart():
    columns = {"a": repeat_cells("AA", "Aa", "aa"), "b": repeat_cells("1", "2.0", "2", "10", "4+")}
    names = load_table(columns, categorical="a,b")[0].sample.predictors.names
    assert names == ("x", "a=Aa", "a=aa", "b=2", "b=10", "b=4+")


def test_names_in_other_cases_and_with_commas():
    columns = {"X": BASE["x"] ** 2, "mass, kg": BASE["x"] ** 3, "Größe": BASE["x"] ** 4}
    block, _ = load_table(columns, predictors="X,MASS, KG, größe")
    assert block.sample.predictors.names == ("X", "mass, kg", "Größe")


def test_levels_and_classes_come_from_the_rows_that_are_used():
    x = np.r_[np.nan, BASE["x"][1:]]
    block, _ = load_table(
        {"x": x, "g": ["a", *repeat_cells("b", "c")[1:]], "y": ["k", *repeat_cells("m", "n")[1:]]}
    )
    assert (block.sample.predictors.names, block.sample.response.classes) == (
        ("x", "g=c"),
        ("m", "n"),
    )


def test_ordered_classes_keep_their_order():
    order = ["low", "middle", "high"]
    y = pd.Series(pd.Categorical(repeat_cells("high", "low", "middle"), order, ordered=True))
    response = load_table({"y": y})[0].sample.response
    assert (response.classes, response.ordered) == (tuple(order), True)
    assert response.values[:3].tolist() == [2, 0, 1]


def test_weights_given_groups_and_several_responses():
    columns = {
        "w": repeat_cells(0, 1, 2.5),
        "s": repeat_cells(1, 0),
        "k": [k // 6 for k in range(N)],
        "z": range(N),
    }
    roles = ColumnRoles(["z", "y"], weights="w", given="s", groups="k")
    dataset = open_dataset(BASE | columns, roles)
    block = dataset.load()
    assert block.sample.predictors.names == ("x",)
    assert block.sample.response.values[0].tolist() == [1, BASE["y"][1]]
    assert block.sample.weights[:3].tolist() == [1, 2.5, 1]
    assert [dataset.design.given_labels[k] for k in block.sample.strata[:2]] == ["s=0", "s=1"]
    assert np.unique(block.sample.clusters, return_counts=True)[1].tolist() == [4] * 10
    assert dataset.findings[0].message == "Left out 20 rows whose weight is zero."


def test_values_beside_the_table():
    frame = pd.DataFrame(BASE)
    assert open_dataset(frame, ColumnRoles(frame["y"])).load().sample.predictors.names == ("x",)
    assert open_dataset(frame, ColumnRoles(frame["y"] + 1)).load().sample.predictors.names == (
        "x",
        "y",
    )
    sample = (
        open_dataset(
            frame.to_numpy(), ColumnRoles(repeat_cells("a", "b"), weights=repeat_cells(1, 2))
        )
        .load()
        .sample
    )
    assert (sample.predictors.names, sample.response.classes) == (("x0", "x1"), ("a", "b"))
    assert sample.weights.tolist() == repeat_cells(1, 2)
    assert open_dataset(frame, ColumnRoles(np.ones((N, 3)))).design.response_names == (
        "y0",
        "y1",
        "y2",
    )


def test_limits():
    many = {"g": [f"level {k}" for k in range(1001)] * 3, "y": range(3003)}
    with pytest.raises(InputError, match="limit is 1,000 levels"):
        open_dataset(many, ColumnRoles("y", predictors="g")).load()
    with pytest.raises(InputError, match="limit is 100,000"):
        open_dataset(np.zeros((1, 100_001)), ColumnRoles("x0"))


@pytest.mark.parametrize("roles", [{}, {"categorical": "g"}, {"given": "g"}])
def test_a_spreadsheet_error_is_no_level(read_columns, roles):
    g = ["#REF!" if k == 7 else "ab"[k % 2] for k in range(N)]
    with pytest.raises(InputError, match=r"'g' has '#REF!' in row 8 .*spreadsheet's error"):
        read_columns(BASE | {"g": g}, **roles)
    assert list(read_columns(BASE | {"g": g}, exclude="g")) == ["x", "y"]


@pytest.mark.parametrize("form", ["{}mmHg", "${}k", "'{}", "[{}]", "np.float64({})", "{}D+00"])
def test_decorated_numbers_are_not_dropped_as_identifiers(read_columns, form):
    with pytest.raises(InputError, match=r"'z' has .* Write plain numbers"):
        read_columns(BASE | {"z": [form.format(k + 0.5) for k in range(N)]})


@pytest.mark.parametrize(("name", "is_date"), [("created_at", True), ("paid to date", False)])
def test_large_numbers_are_dates_only_under_a_date_s_name(read_columns, name, is_date):
    assert (name not in read_columns(BASE | {name: 45_000.5 + np.arange(N)})) == is_date


def test_digits_passed_as_text_are_classes():
    def get_classes(y):
        return open_dataset({"x": BASE["x"]}, ColumnRoles(y)).load().sample.response.classes

    codes = pd.Series(np.arange(N) % 3)
    assert get_classes(codes.astype(str)) == ("0", "1", "2")
    assert get_classes(codes) is get_classes(pd.Series(np.arange(N)).astype(str)) is None


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("treatment_id", repeat_cells(0, 1), "category"),
        ("valued_at", 3e5 + 1e3 * np.arange(N), "number"),
        ("valued_at", 3e4 + 1e2 * np.arange(N), "number"),
        ("update_date", 3e5 + 1013 * np.arange(N), "number"),
        ("pid", RNG.permutation(N) * 13 + 1000, "identifier"),
        ("pid", repeat_cells(1, 2, 3, 4, 5, 6, 7), "number"),
        ("paid", RNG.permutation(N) * 13, "number"),
        ("area", repeat_cells("02134", "10027", "94305"), "category"),
        ("area", [f"{37 * k:05}" for k in range(N)], "identifier"),
        ("zip", repeat_cells(2134, 10027, 94305), "category"),
        ("titer", repeat_cells("1:10", "1:20", "1:40"), "category"),
        ("rooms", repeat_cells("1", "2", "3", "4+"), "category"),
        ("rooms", repeat_cells("1", "2", "some"), "category"),
        ("family", [f"{k}A" if k % 20 == 7 else str(k) for k in range(N)], "identifier"),
        ("month", [f"{2002 + k // 2} {['Jan', 'Jul'][k % 2]}" for k in range(N)], "date"),
        ("address", [f"{k} {'ABCDEFG'[k % 7]} St" for k in range(N)], "identifier"),
        ("name", pd.Series([f"p{k}" for k in range(N)], dtype="category"), "identifier"),
    ],
)
def test_values_decide_the_kind(name, cells, expected):
    block, findings = load_table({name: cells})
    names = block.sample.predictors.names[1:]
    if expected in ("number", "category"):
        assert names and (names == (name,)) == (expected == "number")
    else:
        assert not names and name in findings[f"{expected}_columns"]


@pytest.mark.parametrize(("rows_per_level", "expected_count"), [(20, 120), (3, 1)])
def test_many_levels_are_a_category_if_well_filled(read_columns, rows_per_level, expected_count):
    x, y = RNG.normal(size=(2, 120 * rows_per_level))
    county = [f"county {k % 120}" for k in range(len(x))]
    assert len(read_columns({"x": x, "county": county, "y": y})) == expected_count + 1


@pytest.mark.parametrize("template", ["{:.1f}%", "{:.1f} %", "${:,.2f}", "£{:,.0f}", "{:.1f} €"])
def test_percent_and_currency_columns_are_numbers(template):
    values = np.arange(N) * 125.0 - 500
    block, findings = load_table({"c": [template.format(value) for value in values]})
    assert block.sample.predictors.columns[1].tolist() == values.tolist()
    assert "c (" in findings["unit_columns"]


@pytest.mark.parametrize("cell", ["0.5", "$5", "n.d."])
def test_a_cell_without_the_shared_sign_is_named(cell):
    with pytest.raises(InputError, match="in row 8"):
        load_table({"c": [cell if k == 7 else f"{k}%" for k in range(N)]})


@pytest.mark.parametrize("cell", ["..", ".a", ".Z", "#NULL!"])
def test_missing_markers_of_statistical_programs(cell):
    block, _ = load_table(
        {"c": [cell, *map(str, BASE["x"][1:])], "g": ["u", cell, *repeat_cells("u", "v")[2:]]}
    )
    assert (block.sample.n_rows, block.sample.predictors.names) == (N - 2, ("x", "c", "g=v"))


def test_single_letters_in_either_case_are_one_level():
    block, findings = load_table({"c": repeat_cells("Y", "N", "y", "Y")})
    assert block.sample.predictors.names == ("x", "c=Y")
    assert "'Y' and 'y'" in findings["merged_levels"]


def test_labels_that_are_equal_as_numbers_stay_distinct():
    block, _ = load_table(
        {"v": repeat_cells("1.1", "1.10", "1.2"), "k": repeat_cells("2.1", "2.10")},
        categorical="v",
        groups="k",
    )
    assert block.sample.predictors.names == ("x", "v=1.10", "v=1.2")
    assert len(set(block.sample.clusters)) == 2
