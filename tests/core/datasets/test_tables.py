import csv
import os
from pathlib import Path

import numpy as np
import pytest

from kcnn import KcnnError
from kcnn.datasets import Example, Layout, SheetRow, csv_line, read_dataset, write_sheet

CLEAN = "path,label\nin/a.png,NA\nin/b é.png,007\nin/c.png,\nin/d.png,None\n"
ROWS = [("in/a.png", "NA"), ("in/b é.png", "007"), ("in/c.png", None), ("in/d.png", "None")]


def read(folder, content, **flags):
    path = folder / "labels.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(path, Layout(**flags))


def rows(folder, content, **flags):
    return [(e.source.relative_to(folder).as_posix(), e.label) for e in read(folder, content, **flags)]


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("path,label", " File Name ,CLASS"),
    "blank rows": "\n,\n" + CLEAN.replace("\n", "\n\n,\n"),
    "title": "Image,\nLot 7; checked, twice\n\n" + CLEAN,
    "notes above": "ID,7,checked,twice\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "short row": CLEAN.replace("c.png,", "c.png"),
    "no header": CLEAN.removeprefix("path,label\n"),
    "sep line and no header": "sep=,\n" + CLEAN.removeprefix("path,label\n"),
    "joined files": CLEAN.replace("in/c", "\ufeffpath,label\nin/c"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_as_spreadsheets_save_it(variant, tmp_path):
    assert rows(tmp_path, VARIANTS[variant]) == ROWS


def test_a_label_with_the_name_of_a_column_is_no_header(tmp_path):
    assert rows(tmp_path, "path,label\n1,hammer\n2,file\n") == [("1", "hammer"), ("2", "file")]


def test_flags_choose_the_columns(tmp_path):
    text = "label;Bild;Urteil;Los;split\nx;a.png;1,5;7;Valid\n"
    (example,) = read(tmp_path, text, path_column="bild", label_column="Urteil", group_column="los")
    assert (example.source, example.label, example.group, example.split) == (tmp_path / "a.png", "1,5", "7", "val")


@pytest.mark.parametrize("name", ["group", "split"])
def test_a_label_column_has_no_second_meaning(name, tmp_path):
    (example,) = read(tmp_path, f"path,{name}\na.png,control\n", label_column=name)
    assert (example.label, example.group, example.split) == ("control", None, "train")


def test_a_further_file_may_have_the_usual_columns(tmp_path):
    (tmp_path / "more.csv").write_text("path,label\na.png,cat\n")
    layout = Layout(path_column="bild", label_column="urteil", group_column="los")
    assert read_dataset(tmp_path / "more.csv", layout, strict=False)[0].label == "cat"


def test_an_absolute_path(tmp_path):
    assert read(tmp_path, f"path,label\n{tmp_path.parent}/a.png,cat")[0].source == tmp_path.parent / "a.png"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", {}, "is empty"),
        ("path,label\n", {}, "has no images"),
        (CLEAN.encode("cp1252"), {}, "line 3: the text is not UTF-8"),
        (b"PK\x03\x04", {}, "workbook"),
        ("foto,label\na.png,cat", {}, "'foto', 'label'.*--path-column"),
        ("path,pose,eyes\na.png,up,open", {}, "'pose', 'eyes' with --label-column"),
        ("path,class,category\na.png,1,2", {}, "'class', 'category'.*--label-column"),
        ("path,label,Label\na.png,1,2", {}, "2 columns"),
        (CLEAN, {"group_column": "lot"}, "no column named 'lot'"),
        (CLEAN + "e.png,salt,pepper", {}, "line 6: 3 cells under 2 columns"),
        (CLEAN + ",cat", {}, "line 6: the path is empty"),
        (CLEAN + 'e.png,"cat\nf.png,dog', {}, "line 6: .*stray double quote"),
        (CLEAN + 'e.png,"cat\nf.png,dog"', {}, "line 6: .*stray double quote"),
        (CLEAN + "e.png;cat", {}, "line 6: .*another separator"),
        ("path,label,split\na.png,cat,fold1", {}, "line 2: the split is 'fold1'"),
        (CLEAN + 'e.png,"{""choices"": [""cat"", ""dog""]}"', {}, "line 6: the image has 2 labels, 'cat', 'dog'"),
        (CLEAN + "e.png,['cat' 'dog']", {}, "line 6: the image has 2 labels"),
        (CLEAN + 'e.png,"[{""x"": 1}]"', {}, "line 6: .*neither text nor a number"),
        ("path,cat,dog\na.png,1,0\nb.png,1,1", {}, "line 3: the image has 2 labels"),
        ("path,cat,dog\na.png,1,0\nb.png,0,1\nc.png,#N/A,0", {}, "line 4: the column 'cat' holds '#N/A'"),
        ("Lot 7\nTEST,gs://b/a.png,cat", {}, "no header over the row 'TEST'"),
        ("path,width,cat,dog\na.png,64,1,0", {}, "'cat', 'dog' are classes.*other values: 'width'"),
        ("id,foto,label\n1,a.png,cat", {}, "'foto', 'label' with --path-column"),
        ("a.png,cat,0.9", {}, "no header.*Add a line above"),
        ("cat,a.png", {}, "no header.*Add a line above"),
        ("TEST,gs://b/a.png,cat,dog", {}, "line 1: the image has 2 labels"),
        ("a.png 0\nb.png 0 1 0", {}, "line 2: several numbers"),
        ("a.png 0\nb 1", {}, "line 2: 'b 1' is not an image's path"),
        ("version https://git-lfs", {}, "git lfs pull"),
    ],
)
def test_a_refusal_names_the_cause(content, flags, message, tmp_path):
    with pytest.raises(KcnnError, match=f"labels.csv.*{message}"):
        read(tmp_path, content, **flags)


AWKWARD = ["=1+1", "+x", "-1", "@a", "'=b", "''-c", "'plain", 'a"b', "a,b", "a;=b", "a\\b", " a", "\t=a", "猫", "NA"]


def test_what_is_written_is_read_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [Path(f"{text}.png") for text in [*AWKWARD, "two\nlines"]]
    for path in paths:
        path.touch()
    labels = [text.strip() for text in AWKWARD] + [None]
    for file in (Path("here.csv"), Path("in/a/folder.csv")):
        write_sheet(file, [SheetRow(Example("", *row), {"score": 0.5}) for row in zip(paths, labels, strict=True)])
        examples = read_dataset(file)
        assert [e.source.resolve() for e in examples] == [path.resolve() for path in paths]
        assert [e.label for e in examples] == labels


@pytest.mark.parametrize(
    "text",
    [os.fsdecode(b"caf\xe9"), "two\nlines", "a\r\nb", "a\nb.png,c", "'a\nb;c", '["cat"]', "[]", "'[1]", "[x]"],
    ids=ascii,
)
def test_any_name_and_label_is_read_back(text, tmp_path):
    (path := tmp_path / f"{text}.png").touch()
    write_sheet(tmp_path / "out.csv", [SheetRow(Example("", path, text))])
    assert [(e.source, e.label) for e in read_dataset(tmp_path / "out.csv")] == [(path, text)]


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        *((cell, "cat") for cell in ('["cat"]', "['cat']", '{"choices": ["cat"]}', ' [ "cat", "cat" ]')),
        *((cell, None) for cell in ("[]", "{}", '{"choices": []}', '[""]')),
        ("[3]", "3"),
        ("[unsure]", "[unsure]"),
        ("[0, 10)", "[0, 10)"),
    ],
)
def test_a_cell_that_is_a_list(cell, label, tmp_path):
    assert rows(tmp_path, 'path,label\na.png,"{}"'.format(cell.replace('"', '""'))) == [("a.png", label)]


@pytest.mark.parametrize(
    "content",
    [
        "filename, cat, dog\na.png, 1, 0\nb.png, 0, 1\nc.png, 0, 0\n",
        "filename, Unlabeled, cat, dog\na.png, 0, 1, 0\nb.png, 0, 0, 1\nc.png, 1, 0, 0\n",
        ",id,image,cat,dog\n0,7,a.png,1.0,0.0\n1,8,b.png,0.0,1.0\n2,9,c.png,,\n",
        "sep=,\npath,cat,dog,notes\na.png,1.00,0.00,\nb.png,0E+00,1E+00,\nc.png,0,0,\n",
        "path;cat;dog\na.png;TRUE;FALSE\nb.png;FALSE;TRUE\nc.png;FALSE;FALSE\n",
    ],
)
def test_one_hot_columns(content, tmp_path):
    assert rows(tmp_path, content) == [("a.png", "cat"), ("b.png", "dog"), ("c.png", None)]


def test_a_named_label_column_of_bits_is_not_one_hot(tmp_path):
    assert rows(tmp_path, "path,label,night\na.png,0,1") == [("a.png", "0")]
    assert rows(tmp_path, "path,blurred,night\na.png,0,1", label_column="blurred") == [("a.png", "0")]


@pytest.mark.parametrize("header", ["", "path label\n"])
def test_lines_of_a_path_and_a_label(header, tmp_path):
    text = 'c.png\r\nimg/a.jpg 0\r\n\r\nmy img/b 2.JPG   tench, Tinca tinca \r\n"d e.png" "a cat"\r\n'
    expected = [("c.png", None), ("img/a.jpg", "0"), ("my img/b 2.JPG", "tench, Tinca tinca"), ("d e.png", "a cat")]
    assert rows(tmp_path, header + text) == expected


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula(delimiter):
    for text in AWKWARD:
        for cell in next(csv.reader([csv_line([text])], delimiter=delimiter)):
            assert not cell.lstrip().startswith(("=", "+", "-", "@"))


def test_numbers_stay_numbers():
    assert csv_line([-1.5, None, "a"]) == "-1.5,,a\n"


def test_damage_gives_examples_or_a_refusal(tmp_path):
    rng = np.random.default_rng(0)
    files = [content if isinstance(content, bytes) else content.encode() for content in VARIANTS.values()]
    files += [
        b"a.png 0\nb.png 1",
        b"TEST,gs://b/a.png,cat\n",
        b"file,a,b\na.png,1,0",
        b'[{"path": "a.png", "label": [1]}]',
    ]
    pieces = [b"", b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"\\", b"'", b"path", b"x" * 200_000]
    outcomes = set()
    for _ in range(500):
        data = bytearray(files[rng.integers(len(files))])
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(data) + 1)
            data[at : at + rng.choice([0, 1, 5, 99])] = pieces[rng.integers(len(pieces))]
        try:
            outcomes.add(bool(read(tmp_path, bytes(data))))
        except KcnnError as error:
            assert "labels.csv" in str(error) and len(str(error)) < 1000
            outcomes.add(False)
    assert outcomes == {True, False}
