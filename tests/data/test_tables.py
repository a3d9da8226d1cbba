import csv

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldwise.data import BadImages, limits
from foldwise.data.sheets import read_sheet
from foldwise.errors import UserError

CLEAN = "image,patient,label\n007,p1,NA\n7,p1,None\n8,p2,NA\n9,p3,None\n"
LABELS = {"007": "NA", "7": "None", "8": "NA", "9": "None"}
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "Export, final\nWard 3,,\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "letter case": CLEAN.replace("image,patient,label", "Image,PATIENT,Label").replace("7,p1,None", "7,P1,NONE"),
    "index column": "".join(f"{row or ''},{line}\n" for row, line in enumerate(CLEAN.splitlines())).replace(
        "\n1,", "\n101,"
    ),
    "other order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "separated by spaces": CLEAN.replace(",", "  "),
    "pasted twice": CLEAN * 2,
}


@pytest.fixture
def pictures(make):
    make.images(*(f"part {number % 2}/{name}.png" for number, name in enumerate(LABELS)))


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(make, pictures, form):
    dataset = make.read(make.text("t.csv", SAVED[form]))
    assert make.labels(dataset) == LABELS
    assert make.groups(dataset) == [["007", "7"], ["8"], ["9"]]


def test_a_workbook_is_read_as_it_is_shown(make, pictures):
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet()
    for row in (["A title"], [], ["image", "label"], [7, 1.0], [7, 0], [8, "1.0"], [9.0, 0]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(make.path("t.xlsx"))
    assert make.labels(make.read("t.xlsx")) == {"007": "1", "7": "0", "8": "1", "9": "0"}


CELLS = st.text('ab;,"\n é0', min_size=1, max_size=6).map(lambda text: f"x{text}x")


@settings(max_examples=500)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_any_text_survives_any_separator(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("one", "two", "three"), *rows])
    assert [tuple(row.cells.values()) for row in read_sheet(path).rows] == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("8,p2,NA", "8,p2,"), "'label' is empty for row 4 of t.csv"),
        (CLEAN.replace("8,p2", "\n8,#N/A"), "'patient' is '#N/A' for row 5 of t.csv"),
        (CLEAN.replace("8,p2", ",p2"), "'image' is empty in row 4"),
        (CLEAN + "8,p2,None\n", "disagree on 'label': 8 .*row 4.*row 6"),
        (CLEAN + "8,p9,NA\n", "disagree on 'patient'"),
        (CLEAN.replace("8,p2,NA", "8,p2,NA,mild"), "Row 4 of t.csv has more cells"),
        (CLEAN.replace("8,p2", '8,"p2'), "Row 4 of t.csv is not valid CSV"),
        (CLEAN.replace("patient", "Label"), "share a name"),
        (CLEAN.partition("\n")[2], "--label which column holds the class: column 2, column 3"),
        (CLEAN.replace("patient,label", "grade,stage"), "--label which column holds the class: grade, stage"),
        ("image,other,label\n7,8,a\n8,9,b\n", "Several columns .* --id"),
        ("image,label\nx,a\ny,b\n", "Nothing in t.csv names an image .* --images"),
        ("image,label\n", "needs a header row"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(make, pictures, text, message):
    with pytest.raises(UserError, match=message):
        make.read(make.text("t.csv", text))


ACCENTED = ["bénin", "très", "größe", "niño", "ação", "œdème", "µm", "€", "É", "“x”", "½"]


@given(
    st.lists(st.sampled_from(ACCENTED), min_size=1, max_size=40),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
@settings(max_examples=300)
def test_accents_survive_every_usual_encoding(tmp_path_factory, labels, encoding, separator, end):
    path = tmp_path_factory.getbasetemp() / "accents.csv"
    lines = [f"file{separator}label", *(f"{row}.jpg{separator}{label}" for row, label in enumerate(labels))]
    path.write_bytes(end.join(lines).encode(encoding))
    assert [row.cells["label"] for row in read_sheet(path).rows] == labels


def test_an_encoding_other_than_utf8_is_named_and_the_option_serves_the_rest(make):
    make.images("a.png", "b.png")
    make.path("t.csv").write_bytes("image,label\na,łagodny\nb,złośliwy\n".encode("cp1250"))
    assert "read as Windows-1252" in " ".join(make.read("t.csv").summary.notes)
    assert make.read("t.csv", encoding="cp1250").cases.classes == ("złośliwy", "łagodny")
    with pytest.raises(UserError, match="not utf-8 text"):
        make.read("t.csv", encoding="utf-8")


def test_a_windows_table_beside_class_folders_is_not_passed_over(make):
    make.images("x/a.png", "y/b.png")
    make.path("t.csv").write_bytes("image;patient\na;é\nb;é\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"holds t\.csv"):
        make.read()


@pytest.mark.parametrize(
    "text",
    [
        "007.png,NA\n7.png,None\n8.png,NA\n9.png,None\n",
        "007.png NA\n7.png None\n8.png NA\n9.png None\n",
        "A title\n007.png;NA\n7.png;None\n8.png;NA\n9.png;None\n",
        ",label\n007.png,NA\n7.png,None\n8.png,NA\n9.png,None\n",
        "image,,label\n007.png,a,NA\n7.png,b,None\n8.png,c,NA\n9.png,d,None\n",
        ",image,label\n6,007.png,NA\n7,7.png,None\n8,9.png,None\n9,8.png,NA\n",
        "image,mask,label\n007.png,7.png,NA\n7.png,8.png,None\n8.png,9.png,NA\n9.png,007.png,None\n",
    ],
)
def test_headers_may_be_missing_or_blank_and_lesser_columns_yield(make, pictures, text):
    assert make.labels(make.read(make.text("t.csv", text))) == {f"{name}.png": label for name, label in LABELS.items()}


def test_row_numbers_are_ids_unless_a_column_of_file_names_disagrees(make):
    make.images("1.png", "2.png", "3.png")
    lines = "id,image,label\n1,/up/ab-{}.png,x\n2,/up/cd-{}.png,y\n3,/up/ef-{}.png,x\n"
    assert make.labels(make.read(make.text("t.csv", lines.format(1, 2, 3)))) == {"1": "x", "2": "y", "3": "x"}
    with pytest.raises(UserError, match=r"only count the rows.*--id"):
        make.read(make.text("t.csv", lines.format(3, 1, 2)))
    assert len(make.read("t.csv", id="id").ids) == 3


def test_metadata_joins_on_a_patient_in_any_spelling(make):
    make.images(*(f"scan_{patient:03}_{side}.png" for patient in (1, 2, 3) for side in "lr"))
    metadata = make.text("m.csv", "Patient ID,ill\n3,yes\n1.0,no\nP-2,yes\n4,no\n")
    dataset = make.read(pattern="scan_{patient}_*", metadata=metadata, label="ill")
    assert (list(dataset.cases.labels), list(dataset.cases.groups)) == ([0, 0, 1, 1, 1, 1], [0, 0, 1, 1, 2, 2])


def test_a_numeric_subgroup_is_cut_at_its_quartiles(make):
    table = make.table("image,label,age", *(f"a{age:02},{age % 2},{age if age else 'n/a'}" for age in range(21)))
    names, counts = np.unique(make.read(table, subgroup="age").columns["age"], return_counts=True)
    assert dict(zip(names, counts, strict=True)) == {
        "(1) under 6": 5,
        "(2) 6 to under 11": 5,
        "(3) 11 to under 16": 5,
        "(4) 16 or more": 5,
        "unknown": 1,
    }


def test_too_many_rows_are_refused(make, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    with pytest.raises(UserError, match="limit of 3 rows"):
        read_sheet(make.text("t.csv", CLEAN))


def test_rows_for_boxes_collapse(make):
    dataset = make.read(make.table("patientId,x,Target", "a,10,1", "a,20,1.0", "b,,0"))
    assert make.labels(dataset) == {"a": "1", "b": "0"}
    assert any("'patientId' are unique per image" in note for note in dataset.summary.notes)


@pytest.mark.parametrize(
    "cell", ["é 1", "É 1.PNG", "scans/é 1.png", ".\\scans\\é 1.png", "C:\\Users\\me\\é 1.png", "up/scans/e\u0301 1.png"]
)
def test_an_image_is_found_by_any_spelling_of_its_path(make, cell):
    make.images("scans/é 1.png", "scans/b.png")
    dataset = make.read(make.text("t.csv", f"file,label\n{cell},x\nb,y\n"))
    assert dataset.views[list(dataset.ids).index(cell)][0].source.path.endswith("scans/é 1.png")


def test_paths_may_lead_out_of_the_tables_folder(make):
    make.images("a.png", "b.png")
    table = make.text("lists/t.csv", f"file,label\n../a.png,x\n{make.root}/b.png,y\n")
    assert len(make.read(table).ids) == 2


def test_a_missing_file_is_not_replaced_by_its_namesake(make):
    make.images("p2/scan.png", "p3/scan.png")
    with pytest.raises(BadImages) as caught:
        make.read(make.text("t.csv", "file,label\np1/scan.png,x\np2/scan.png,y\np3/scan.png,x\n"))
    assert caught.value.bad == {"p1/scan.png": "no such file"}


def test_a_name_may_fit_two_files_only_if_they_are_equal(make):
    make.images("one/a.png", "two/a.png", seed=1)
    make.images("one/b.png")
    table = make.text("t.csv", "image,label\na,x\nb,y\n")
    assert len(make.read(table).ids) == 2
    make.images("two/a.png")
    with pytest.raises(UserError, match=r"'a' in row 2 .* fits different files"):
        make.read(table)
    assert len(make.read(table, images=make.root / "one").ids) == 2


def test_metadata_joins_on_the_image_and_a_missing_row_is_bad(make):
    table = make.table("image,label", "a,x", "b,y", "c,x", "d,y")
    metadata = make.text("m.csv", "who,file,sex\n1,c.png,F\n2,b.png,\n1,a.png,f\n9,z.png,M\n")
    with pytest.raises(BadImages, match=r"no row in m.csv: d"):
        make.read(table, metadata=metadata, group="who")
    dataset = make.read(table, metadata=metadata, group="who", subgroup="sex", skip_bad=True)
    assert make.groups(dataset) == [["a", "c"], ["b"]]
    assert list(dataset.columns["sex"]) == ["f", "unknown", "f"]
