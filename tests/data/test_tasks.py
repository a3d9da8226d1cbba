"""Labels that are no classes, and clinical variables."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise.data.numbers import as_numbers
from foldwise.errors import UserError


def column(make, values, **options):
    """A table without images, since only its labels matter."""
    rows = "\n".join(f'{at}\t{at % 7}\t"{value}"' for at, value in enumerate(values))
    return make.read(make.text("t.tsv", f"id\tage\ty\n{rows}"), covariate="age", **options)


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (np.linspace(40, 300, 90).round(1), "regression"),
        (np.linspace(40, 300, 90).round(), "regression"),
        (np.arange(90), "regression"),
        ([f"{value:.2f}".replace(".", ",") for value in np.linspace(1, 9, 90)], "regression"),
        (np.arange(200) % 40, "classes"),
        (np.arange(90) % 5, "classes"),
        (["a", "b", "a|b"] * 9, "multilabel"),
        (["left|up", "right|down"] * 9, "classes"),
    ],
)
def test_the_task_is_inferred_where_only_one_fits(make, values, task):
    assert column(make, values).cases.target.task == task


def test_whole_numbers_that_could_be_codes_or_a_score_are_left_to_the_user(make):
    values = [*np.arange(120) % 20, 20]
    with pytest.raises(UserError, match="--task regression, ordinal or classes"):
        column(make, values)
    assert column(make, values, task="regression").cases.labels.tolist() == values


def test_grades_take_the_order_of_their_numbers_or_of_the_option(make):
    assert column(make, ["G10", "G2", "G1"] * 3, task="ordinal").cases.classes == ("G1", "G2", "G10")
    with pytest.raises(UserError, match=r"order of the grades.*--classes"):
        column(make, ["none", "severe", "mild"] * 3, task="ordinal")
    dataset = column(make, ["none", "Severe", "mild"] * 3, task="ordinal", classes="none,mild,severe")
    assert dataset.cases.labels[:3].tolist() == [0, 2, 1]


def test_a_measurement_with_a_gap_names_its_row(make):
    with pytest.raises(UserError, match=r"'n/a' for row 5 of t.tsv.*number"):
        column(make, [1.5, 2.5, 3.5, "n/a", *np.linspace(4, 9, 30)])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["b|a", "A", "", "n/a"], [[1, 1], [1, 0], [0, 0], [-1, -1]]),
        (["a | b", "a", "No Finding", ""], [[1, 1], [1, 0], [0, 0], [-1, -1]]),
        (["['a', 'b']", "['b']", "[]"], [[1, 1], [0, 1], [0, 0]]),
    ],
)
def test_findings_in_one_cell(make, cells, expected):
    assert column(make, cells, task="multilabel").cases.labels.tolist() == expected


def test_findings_in_columns_keep_what_is_unknown(make):
    file = make.table(
        "image,mass,fluid,ticked,kind", "a,1,yes,x,benign", "b,0,,,malignant", "c,-1,no,,n/a", "d,1.0,?,X,benign"
    )
    dataset = make.read(file, label=["mass", "fluid", "ticked", "kind"])
    assert dataset.cases.labels.tolist() == [[1, 1, 1, 0], [0, -1, 0, 1], [-1, 0, 0, -1], [1, -1, 1, 0]]
    assert "unknown-labels" in make.codes(dataset)
    with pytest.raises(UserError, match=r"present or absent.*'image'"):
        make.read(file, label=["mass", "image"])


@given(
    st.lists(st.floats(-1e7, 1e7).map(lambda value: round(value, 2)), min_size=1),
    st.sampled_from(["", ",", " "]),
    st.booleans(),
)
def test_numbers_are_read_in_any_national_form(values, thousands, decimal_comma):
    texts = [f"{value:,.2f}".replace(",", thousands) for value in values]
    texts = [text.translate(str.maketrans(",.", ".,")) for text in texts] if decimal_comma else texts
    assert as_numbers(np.array(texts, object), "x").tolist() == values


def test_a_comma_that_could_be_either_mark_is_read_by_the_other_cells_or_refused():
    assert as_numbers(np.array(["1,250", "3,5"], object), "x").tolist() == [1.25, 3.5]
    assert as_numbers(np.array(["1,250", "3.5"], object), "x").tolist() == [1250, 3.5]
    with pytest.raises(UserError, match="decimal comma or a thousands mark"):
        as_numbers(np.array(["1,250", "900"], object), "x")


def test_variables_are_numbers_or_categories_with_gaps_and_no_rare_name_is_kept(make):
    rows = [
        f"i{at},{at % 2},{age},{sex}"
        for at, (age, sex) in enumerate(zip(["045Y", "", "61.5", "n/a"] * 2, "FfFMmMX?", strict=True))
    ]
    dataset = make.read(make.table("image,y,age,sex", *rows), covariate=["a*", "sex"])
    assert [one.columns for one in dataset.inputs.variables] == [["age"], ["sex=F", "sex=M"]]
    np.testing.assert_array_equal(
        dataset.variables.values[[0, 3, 6]], [[45, 1, 0], [np.nan, 0, 1], [61.5, np.nan, np.nan]]
    )


@pytest.mark.parametrize(
    ("covariate", "message"),
    [
        ("y", "is a label"),
        ("note", "different texts"),
        ("crp", "'<5' for row 2.*numbers"),
        ("nothing", "no such column"),
    ],
)
def test_a_variable_that_cannot_be_used_is_refused(make, covariate, message):
    rows = [f"i{at},{at % 2},seen by {at},{at or '<5'}" for at in range(10)]
    with pytest.raises(UserError, match=message):
        make.read(make.table("image,y,note,crp", *rows), label="y", covariate=covariate)


def test_a_table_that_has_lost_its_images_is_not_taken_for_one_without(make):
    with pytest.raises(UserError, match="--images"):
        make.read(make.text("t.csv", "image,age,y\na.png,3,0\nb.png,4,1\n"), covariate="age", label="y")
