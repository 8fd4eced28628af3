"""CVAT's own export, "CVAT for images"."""

import pytest

from kcnn import KcnnError
from kcnn.datasets import read_dataset
from tests.models import picture


def export(folder, images):
    """`images` has each file's place under images/, and its element's attributes and content."""
    for place in images:
        (folder / "images" / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / "images" / place).write_bytes(picture("red"))
    elements = "".join(f"<image {attributes}>{content}</image>" for attributes, content in images.values())
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version><meta/>'
    (folder / "annotations.xml").write_text(f"{head}{elements}</annotations>", "utf-8")
    return folder


def tag(label):
    return f'<tag label="{label}" source="manual"><attribute name="by">A</attribute></tag>'


@pytest.mark.parametrize("given", ["", "annotations.xml"])
def test_tags_are_labels_in_the_export_of_a_task_or_a_project(tmp_path, given):
    task = {
        "a.png": ('name="a.png"', tag("rayé &amp; bent")),
        "x/b.png": ('name="x/b.png"', tag("ok")),
        "c.png": ('name="c.png"', ""),
    }
    found = read_dataset(export(tmp_path / "task", task) / given)
    assert {each.source.name: each.label for each in found} == {"a.png": "rayé & bent", "b.png": "ok", "c.png": None}
    project = {f"{subset}/a.png": (f'name="a.png" subset="{subset}"', tag(subset[0])) for subset in ("default", "Test")}
    found = read_dataset(export(tmp_path / "project", project) / given)
    assert {(each.source.parent.name, each.label, each.split) for each in found} == {
        ("default", "d", "train"),
        ("Test", "T", "test"),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [('<box label="dent"/>', "no tags"), (tag("a") + tag("b"), "image 1"), ("<tag", "well-formed")],
)
def test_what_is_no_single_tag_is_refused(tmp_path, content, message):
    with pytest.raises(KcnnError, match=message):
        read_dataset(export(tmp_path, {"a.png": ('name="a.png"', content)}))


def test_a_project_of_videos_is_read_without_a_warning(tmp_path, caplog):
    sets = ("Train", "Test")
    frames = {f"{name}/frame_000000.PNG": (f'name="frame_000000" subset="{name}"', tag(name[1])) for name in sets}
    found = read_dataset(export(tmp_path, frames))
    assert {(each.label, each.split) for each in found} == {
        ("r", "train"),
        ("e", "test"),
    } and "WARNING" not in caplog.text
