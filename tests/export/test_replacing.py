"""What export may write over, and what a new model keeps of the one that it replaces."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import torch

from kcnn import Classifier, KcnnError
from kcnn.export import export
from kcnn.metadata import ExportOptions, Metadata, ThresholdTarget
from kcnn.rejecting import Reject
from kcnn.trainer.runs.run import Run

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def run(tmp_path):
    """Trained with --target-precision 0.7, and measured on 6 images of each of across, aslant and down."""
    return Run.open(shutil.copytree(RELEASED / "2" / "run", tmp_path / "first"))


def exported(run, out, **options):
    return export(run, out, form="plain", target="cpu", overwrite=True, unfamiliar=False, **options)


def stored_record(path):
    return json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}["kcnn.export"])


def test_a_model_says_where_it_came_from(run, tmp_path):
    first = exported(
        replace(run, settings={**run.settings, "data": "/home/someone/photos"}), out := tmp_path / "m.onnx"
    )
    assert Classifier(out, "cpu").session.metadata == first and first.calibrated and b"someone" not in out.read_bytes()
    assert [first.provenance[key] for key in ("run", "data", "labelled")] == ["first", "photos", 18]
    assert first.provenance["estimate"]["interval"] == run.metrics["estimate"]["interval"]
    assert first.version != exported(run, out, threshold=0.3).version


def test_targets_are_chosen_again_for_the_new_run_until_others_are_given(run, tmp_path):
    out = tmp_path / "model.onnx"
    exported(run, out, target_recall="down=0.8", embedding=True)
    old = exported(run, out, target_precision=0.9)
    kept = run.read("samples")
    run.write("samples", kept | {"margins": kept["margins"] / 20})
    new = exported(run, out)
    fresh = exported(run, tmp_path / "fresh.onnx", target_recall="down=0.8", embedding=True)
    assert old.reject != new.reject == fresh.reject
    assert old.threshold != new.threshold == exported(run, tmp_path / "fresh.onnx", target_precision=0.9).threshold
    assert "embedding" in Classifier(out, "cpu").session.output_shapes
    exported(run, out, target_recall=0.7)
    assert stored_record(out)["targets"] == {
        "uncertain": {"target_precision": 0.9},
        "reject": {"reject": ["down"], "target_recall": 0.7},
    }
    assert exported(run, out, good=["aslant", "down"]).reject.classes == ("across",)
    assert stored_record(out)["targets"]["reject"] == {"reject": ["across"], "target_recall": 0.7}


@pytest.mark.parametrize("goal", [{}, {"reject": "down"}, {"target_recall": 0.7}, {"target_precision": 0.7}])
def test_a_new_class_must_be_put_on_one_side_of_the_reject_rule(run, tmp_path, goal):
    exported(run, out := tmp_path / "model.onnx", reject="down", threshold=0.3)
    before, taught = out.read_bytes(), replace(run, labels=("across", "a scratch", "down"))
    advice = "give --reject 'a scratch' --reject down. To pass, give --good across --good 'a scratch'."
    with pytest.raises(KcnnError, match=advice):
        exported(taught, out, **goal)
    assert out.read_bytes() == before
    assert exported(taught, out, good=["across", "a scratch"]).reject == Reject(("down",), 0.3)
    out.write_bytes(before)
    assert exported(taught, out, reject=["a scratch", "down"]).reject == Reject(("a scratch", "down"), 0.3)


def test_naming_one_more_bad_class_does_not_let_the_earlier_one_pass(run, tmp_path):
    exported(run, out := tmp_path / "model.onnx", reject="down")
    with pytest.raises(KcnnError, match="would pass 'down'"):
        exported(run, out, reject="aslant")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"good": "up"}, "no class 'up'"),
        ({"good": ["across", "aslant", "down"]}, "none to reject"),
        ({"good": "across", "target_recall": "down=0.8"}, "Leave out --reject"),
    ],
)
def test_good_classes_that_make_no_rule_are_refused(run, tmp_path, options, message):
    with pytest.raises(KcnnError, match=message):
        exported(run, tmp_path / "model.onnx", **options)


def test_a_target_from_training_outlives_a_run_without_one_and_yields_to_a_new_one(run, tmp_path):
    first = exported(run, out := tmp_path / "model.onnx")
    assert exported(replace(run, settings={}, threshold=None), out).threshold == first.threshold
    assert exported(replace(run, settings={"target_precision": 0.8}, threshold=0.61), out).threshold == 0.61


def test_a_released_models_threshold_is_kept(run, tmp_path):
    out = Path(shutil.copy(RELEASED / "2" / "model.onnx", tmp_path))
    assert exported(replace(run, settings={}, threshold=None), out).threshold == run.threshold


def test_a_released_models_options_are_read_and_stored_again_under_the_same_keys(tmp_path):
    out = Path(shutil.copy(RELEASED / "3" / "model.onnx", tmp_path))
    old, record = Classifier(out, "cpu").session.metadata, stored_record(out)
    assert old.export_options == ExportOptions(ThresholdTarget(target_precision=0.7), from_training=True)
    new = export(RELEASED / "3" / "run", out, target="cpu", overwrite=True)
    assert (new.export_options, new.threshold) == (old.export_options, old.threshold)
    assert new.to_props().keys() == old.to_props().keys() and stored_record(out).keys() == record.keys()
    assert stored_record(out)["targets"] == record["targets"]


@pytest.mark.parametrize("targets", [[], {"reject": 7}, {"reject": {"reject": 7}}, {"uncertain": {"colour": 1}}])
def test_damaged_targets_are_named_as_such(run, targets):
    props = Metadata(run.labels, run.recipe, export={"targets": targets}).to_props()
    with pytest.raises(KcnnError, match="damaged metadata"):
        Metadata.from_props(props, "model.onnx")


def test_a_target_that_cannot_be_kept_leaves_the_old_model(run, tmp_path, caplog):
    exported(run, out := tmp_path / "model.onnx", target_recall="down=0.8")
    before, renamed = out.read_bytes(), replace(run, labels=("across", "aslant", "up"))
    with pytest.raises(KcnnError, match="would pass 'up'"):
        exported(renamed, out)
    kept = run.read("samples")
    run.write("samples", {name: value[:3] if name.startswith("margin") else value for name, value in kept.items()})
    with pytest.raises(KcnnError, match=r"exported with --reject down --target-recall 0\.8, which this run cannot"):
        exported(replace(run, settings={}), out)
    assert out.read_bytes() == before
    run.write("samples", kept)
    exported(renamed, out, reject="up")
    assert "adds up and drops down" in caplog.text


def test_only_a_model_and_its_own_sidecar_are_written_over(run, tmp_path):
    (tmp_path / "labels.json").write_text('{"labels": ["mine"]}')
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for out in (tmp_path / "labels", run.folder / "run"):
        exported(run, out)
        with pytest.raises(KcnnError, match="not a sidecar that kcnn wrote"):
            exported(run, out, sidecar=True)
    for path in files:
        with pytest.raises(KcnnError, match="is not a model"):
            exported(run, path)
    assert {path: path.read_bytes() for path in files} == files


def test_a_run_that_measured_nothing_is_marked(run, tmp_path):
    run.write("samples", dict(zip(("images", "targets"), map(torch.tensor, run.samples()), strict=True)))
    assert not exported(replace(run, metrics={}), tmp_path / "model.onnx").calibrated


def test_replacing_an_int8_model_by_one_in_fp32_gets_a_warning(run, tmp_path, caplog):
    exported(run, out := tmp_path / "m.onnx", precision="int8")
    exported(run, out, precision="int8")
    assert "To keep its speed" not in caplog.text
    exported(run, out)
    assert "m.onnx is in int8. To keep its speed, add --precision int8." in caplog.text
