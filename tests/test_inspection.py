"""`--good` from end to end: training, exporting, predicting, serving and the pages."""

import csv
import io
import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image

from benchmarks.gpu_check.material import write_stand_ins
from kcnn import Classifier, KcnnError
from kcnn.cli import main
from kcnn.export import export
from kcnn.export.parity import ParityError
from kcnn.metadata import DEFECT_MAP
from kcnn.rejecting import MISSES_UNKNOWN
from kcnn.serve import create_app
from kcnn.trainer import Run, suggest, train, tune
from kcnn.trainer.judging.estimate import Measured
from kcnn.trainer.judging.inspecting import set_limit, warnings_for
from kcnn.trainer.review import audit
from tests.core.images.samples import encode
from tests.parts import QUICK, SIDE, pixels_of, plate, plates
from tests.trainer.interruption import train_until
from tests.trainer.shapes import QUICK as CLASSIFYING
from tests.trainer.shapes import examples, same_weights, task_of

pytestmark = pytest.mark.report
BRIEF = QUICK | {"steps": 4}


def saved(folder, listed):
    for example in listed:
        (path := folder / example.name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(example.source).save(path)
    return folder


def share(model, listed, key="reject"):
    return np.mean([answer[key] for answer in Classifier(model, "cpu").predict(pixels_of(listed))])


@pytest.fixture(scope="module")
def good_only(tmp_path_factory):
    """Its pile has three spots among twenty good plates."""
    folder = tmp_path_factory.mktemp("good")
    saved(folder, plates(20, None) + plates(3, None, "spot"))
    run = train(saved(folder / "parts", plates(60)), folder / "run", unlabeled=[folder / "pile"], **QUICK)
    export(run, folder / "model.onnx", target="cpu", form="folded")
    return folder


@pytest.fixture(scope="module")
def with_kinds(tmp_path_factory):
    """It has two good classes and two bad ones, which alternate in the model's order."""
    folder = tmp_path_factory.mktemp("kinds")
    data = plates(20, "dark", level=100) + plates(6, "line", "line") + plates(20) + plates(6, "spot", "spot")
    return train(data, folder / "run", **QUICK | {"good": ["ok", "dark"], "steps": 40})


def test_good_parts_alone_give_a_model_that_rejects_defects_and_passes_new_good_parts(good_only):
    model = good_only / "model.onnx"
    assert Classifier(model).labels == ("defect", "ok")
    assert share(model, plates(30, flaw="spot", seed=1) + plates(30, flaw="line", seed=1)) == 1
    assert 0 < share(model, plates(600, seed=1)) < 0.12
    random = np.random.default_rng(0)
    rows, columns = random.integers(10, SIDE - 10, (2, 100))
    answers = Classifier(model).predict([plate(random, "spot", at) for at in zip(rows, columns, strict=True)])
    left, top, right, bottom = np.transpose([answer["where"] for answer in answers])
    assert all(answer["label"] == "defect" and answer["defect_score"] > 0.9 for answer in answers)
    assert all((left <= columns) & (columns < right) & (top <= rows) & (rows < bottom))
    assert np.median((right - left) * (bottom - top)) <= SIDE**2 / 4  # Rounding can add a cell to any one box.
    assert Classifier(model).predict(np.zeros((SIDE, SIDE), np.uint8))["reason"] == "unfamiliar"


def test_the_share_of_false_rejects_is_chosen_at_export_and_kept_when_the_model_is_replaced(good_only, tmp_path):
    run, model, new = good_only / "run", tmp_path / "model.onnx", plates(400, seed=2)
    export(run, model, false_rejects=0.4, form="folded")
    # The two folds' networks saw half as many parts as the final one, which therefore rejects fewer than was asked.
    assert share(good_only / "model.onnx", new) + 0.1 < share(model, new) < 0.5
    assert export(run, model, overwrite=True, form="folded").false_rejects == 0.4
    export(run, model, false_rejects=0.02, overwrite=True, form="folded")
    assert share(model, new) < share(good_only / "model.onnx", new) + 1e-9 < 0.12
    with pytest.raises(KcnnError, match=r"only 1% of good parts are rejected. That takes at least 99\."):
        export(run, tmp_path / "strict.onnx", false_rejects=0.01)
    for wrong in (0, 5, float("nan")):
        with pytest.raises(KcnnError, match=r"such as 0\.02 for 2%"):
            export(run, tmp_path / "wrong.onnx", false_rejects=wrong)


def test_export_refuses_to_pass_a_class_that_was_not_good_and_a_classifier_has_no_false_rejects(with_kinds, tmp_path):
    with pytest.raises(KcnnError, match="passes no other class"):
        export(with_kinds, tmp_path / "model.onnx", good=["ok", "spot"])
    narrowed = export(with_kinds, tmp_path / "model.onnx", reject=["spot"], form="plain")
    assert narrowed.reject.classes == ("line", "spot")
    with pytest.raises(KcnnError, match="needs a run that was trained with --good"):
        export(train(examples(), tmp_path / "run", **CLASSIFYING), tmp_path / "other.onnx", false_rejects=0.05)


@pytest.mark.parametrize("precision", ["fp32", "int8", "fp16"])
def test_known_kinds_are_named_in_every_precision(with_kinds, tmp_path, precision):
    export(with_kinds, model := tmp_path / "model.onnx", precision=precision, target="cpu", form="folded")
    onnx.checker.check_model(model, full_check=True)
    new = plates(15, "dark", seed=1, level=100) + plates(15, seed=1)
    new += plates(15, "line", "line", 1) + plates(15, "spot", "spot", 1)
    answers = Classifier(model, "cpu").predict(pixels_of(new))
    right = [answer["label"] == each.label for answer, each in zip(answers, new, strict=True)]
    assert np.mean(right[:30]) > 0.85 and np.mean(right[30:]) > 0.7
    assert all(answer["reject"] for answer in answers[30:])
    white = Classifier(model, "cpu").predict(np.full((SIDE, SIDE), 255, np.uint8))
    assert white["reject"] and np.isfinite(white["score"])


def test_the_gate_refuses_a_map_that_differs_although_the_scores_agree(good_only, tmp_path, monkeypatch):
    from kcnn.export import graph

    def mirrored(g, *arguments, head=graph.inspection_head):
        logits, defect_map = head(g, *arguments)
        return logits, g.op("Transpose", defect_map, perm=[0, 2, 1])

    monkeypatch.setattr(graph, "inspection_head", mirrored)
    with pytest.raises(ParityError, match="defect map differs"):
        export(good_only / "run", tmp_path / "model.onnx", form="plain")


def test_the_gate_refuses_an_int8_map_that_is_too_low_at_the_defects(good_only, tmp_path, monkeypatch):
    from kcnn.export import parity

    class Weakened(parity.Session):
        def __init__(self, data, *arguments, **options):
            self.most = -1 if b"QuantizeLinear" in data else np.inf
            super().__init__(data, *arguments, **options)

        def outputs(self, images):
            found = super().outputs(images)
            return found | {DEFECT_MAP: np.minimum(found[DEFECT_MAP], self.most)}

    monkeypatch.setattr(parity, "Session", Weakened)
    with pytest.raises(ParityError, match="defect map differs"):
        export(good_only / "run", tmp_path / "model.onnx", form="plain", precision="int8")


def test_the_report_says_that_misses_are_unknown_and_shows_the_piles_defects_first(good_only):
    page, run = (good_only / "run" / "report.html").read_text(), Run.open(good_only / "run")
    assert MISSES_UNKNOWN in page and "estimate" not in run.metrics
    assert str(good_only) not in page
    shown = re.findall(r'title="[^"]*pile/(\w+)-', page)
    assert shown[:4] == ["spot"] * 3 + ["plate"]
    assert [each.example.name.count("spot") for each in suggest(run.folder, 4)] == [1, 1, 1, 0]


def test_a_run_with_labelled_defects_counts_its_misses(with_kinds):
    assert with_kinds.metrics["inspection"]["missed"]["of"] == 12
    assert with_kinds.metrics["estimate"]["count"] + with_kinds.metrics["inspection"]["suspects"] == 52
    assert MISSES_UNKNOWN not in (with_kinds.folder / "report.html").read_text()


def test_a_defect_is_named_by_all_of_its_cells_whatever_the_limit(with_kinds):
    network, last = with_kinds.network(), torch.eye(16).view(1, 16, 4, 4)
    measures = torch.tensor([20.0, 15, 11, 6, *[0] * 12]).view(1, 4, 4)
    for limit in (1, 5):
        network.limit.fill_(limit)
        under = network.head_features(last, 3 * (measures - limit))[1] / network.body.feature_scale
        np.testing.assert_allclose(under[0], [1 / 3] * 3 + [0] * 13, atol=1e-3)


def test_int8_does_not_clip_the_labelled_defects(with_kinds, tmp_path):
    export(with_kinds, model := tmp_path / "model.onnx", precision="int8", form="folded")
    images, targets = with_kinds.samples()
    defects = images[np.isin(targets, with_kinds.network().bad)]
    found = Classifier(model, "cpu").session.outputs(defects)["defect_map"].max((1, 2))
    np.testing.assert_allclose(found, with_kinds.network().maps_of(defects).amax((1, 2)), rtol=0.1)


def limit_of(network, usual, strange):
    """The good labels' log-odds are `usual` ones from -3 to 3, and the `strange` ones. All are of the class "dark"."""
    odds = torch.cat([torch.linspace(-3, 3, usual), torch.tensor(strange).float()])
    margins = torch.stack([0 * odds, odds, 0 * odds - 99, 0 * odds - 99], 1)
    corpus = task_of(plates(len(odds), "dark") + plates(1, "line") + plates(1) + plates(1, "spot")).corpus
    network.limit.fill_(100)  # The final network raises no score.
    limit = set_limit(network, Measured("cross-validation", corpus, np.flatnonzero(corpus.targets == 0), margins))
    return limit, 3 * (float(network.limit) - 100)


@pytest.mark.parametrize(
    ("usual", "strange", "suspects"), [(57, [6, 30, 40], 2), (27, [30, 40, 50], 3), (18, [30, 40], 2)]
)
def test_a_few_bad_parts_do_not_set_the_threshold(with_kinds, usual, strange, suspects):
    limit, threshold = limit_of(with_kinds.network(), usual, strange)
    assert (limit.figures["suspects"], limit.spared) == (suspects, 0) and 2.5 < threshold < 3.5


def test_more_strange_parts_than_can_be_left_out_get_a_warning(with_kinds):
    limit, threshold = limit_of(with_kinds.network(), 52, range(30, 38))
    assert (limit.figures["suspects"], limit.spared) == (6, 2) and threshold > 3
    assert "so 2 of them raised the threshold" in warnings_for(limit, [0])[1]


def test_a_rare_good_class_gets_a_warning_by_name(with_kinds):
    limit, _ = limit_of(with_kinds.network(), 30, [])
    assert not warnings_for(limit, [0])
    (warning,) = warnings_for(limit, [0, 2])
    assert "The good class 'ok' was measured on only 0 images" in warning


def test_an_input_that_is_thinner_than_a_cell_trains(tmp_path):
    assert train(plates(20), tmp_path / "run", **BRIEF | {"size": "64x6"}).finished


def test_bad_parts_among_the_good_ones_do_not_blind_it_and_the_audit_lists_them(tmp_path):
    run = train(plates(57) + plates(3, flaw="spot"), tmp_path / "run", **QUICK)
    suspects = [each.path.count("spot") for each in audit.read(run).suspects]
    assert suspects[:3] == [1, 1, 1] and len(suspects) <= 5
    assert "may show a defect" in run.metrics["warnings"][0]
    export(run, tmp_path / "model.onnx", form="folded")
    assert share(tmp_path / "model.onnx", plates(3, flaw="spot") + plates(30, flaw="spot", seed=1)) == 1


def test_the_commands_and_the_server_agree_on_where_a_turned_photo_is_flawed(good_only, tmp_path, capsys):
    model, exif = str(good_only / "model.onnx"), Image.Exif()
    exif[0x0112] = 6
    upright = Image.fromarray(plate(np.random.default_rng(0), "spot", (12, 50))).resize((192, 128), 0)
    data = encode(upright.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=98, exif=exif)
    (photo := tmp_path / "photo.jpg").write_bytes(data)
    main(["predict", model, str(photo), "--json"])
    left, top, right, bottom = box = json.loads(capsys.readouterr().out)["where"]
    assert 64 <= left <= 150 < right and top <= 24 < bottom <= 64
    main(["predict", model, str(photo), "--csv"])
    assert next(csv.DictReader(io.StringIO(capsys.readouterr().out)))["where"] == " ".join(map(str, box))
    main(["predict", str(good_only / "run"), str(photo), "--json"])
    assert json.loads(capsys.readouterr().out)["where"] == box
    main(["explain", model, str(photo), "--out", str(tmp_path / "page.html")])
    assert f"runs from {left} to {right} across" in (tmp_path / "page.html").read_text()
    with TestClient(create_app([model], device="cpu")) as client:
        assert client.post("/predict", content=data).json()["where"] == box
        pixels = np.asarray(upright.resize((SIDE, SIDE), 0)).ravel().tolist()
        tensor = {"name": "image", "datatype": "UINT8", "shape": [1, SIDE, SIDE, 1], "data": pixels}
        outputs = client.post("/v2/models/model/infer", json={"inputs": [tensor]}).json()["outputs"]
    shapes = {each["name"]: each["shape"] for each in outputs}
    assert (shapes[DEFECT_MAP], shapes["where"], shapes["defect_score"]) == ([1, 4, 4], [1, 4], [1, 1])


def test_eval_counts_kinds_that_the_model_lacks_as_defects(good_only, tmp_path, capsys):
    data = saved(tmp_path / "test", plates(20, seed=3) + plates(5, "dent", "spot") + plates(5, "scratch", "line"))
    main(["eval", str(good_only / "model.onnx"), str(data), "--json", "--include-seen"])
    figures = json.loads(capsys.readouterr().out)
    assert (figures["classes"]["defect"]["accuracy"], figures["roc_auc"]) == (1, 1)
    assert (figures["reject"]["missed"]["count"], figures["reject"]["missed"]["of"]) == (0, 10)


def test_two_rounds_are_compared_on_pass_and_reject_whatever_they_call_a_defect(
    good_only, with_kinds, tmp_path, capsys
):
    data = saved(tmp_path / "test", plates(20, seed=3) + plates(10, "spot", "spot", 3) + plates(10, "line", "line", 3))
    main(["eval", str(good_only / "run"), str(with_kinds.folder), str(data), "--json"])
    found = json.loads(capsys.readouterr().out)
    first, second = (each["reject"] for each in found["models"])
    assert first["missed"]["count"] == second["missed"]["count"] == 0 and first["missed"]["of"] >= 10
    gain = (first["false_rejects"]["count"] - second["false_rejects"]["count"]) / found["count"]
    assert found["comparisons"][0]["accuracy"]["difference"] == pytest.approx(gain)


def test_evals_page_shows_what_was_missed_and_never_calls_the_defect_score_a_chance(good_only, tmp_path):
    wrong = plates(2, "dent", seed=3) + plates(1, "ok", "spot", 3)
    data, report = saved(tmp_path / "test", plates(3, "dent", "spot", 3) + wrong), tmp_path / "eval.html"
    main(["eval", str(good_only / "model.onnx"), str(data), "--report", str(report), "--include-seen"])
    page = " ".join(re.sub(r"<[^>]*>", "", report.read_text()).split())
    assert "missed 2 of 5 bad images, and rejected 1 of 1 good one" in page and "count as that: dent" in page
    assert page.count("Passed. Labelled defect, defect score 0.") == 2 and page.count("Rejected. Labelled ok") == 1
    assert "It is not a chance" in page and "probability" not in page and "calibration" not in page


@pytest.mark.parametrize("fit", ["stretch", "pad"])
def test_a_large_frame_is_trained_on_in_crops_and_its_flaw_is_placed_within_a_region(tmp_path, fit, monkeypatch):
    monkeypatch.setattr("kcnn.trainer.loop.inspecting.SIDE", 64)
    monkeypatch.setattr("kcnn.trainer.loop.inspecting.LARGEST_WHOLE", 64**2)
    data = plates(24, shape=(150, 260)) + plates(2, "spot", "spot", shape=(150, 260), at=(100, 200))
    options = {"size": f"200x{150 if fit == 'stretch' else 230}", "region": "60,0,260,150", "fit": fit}
    export(train(data, tmp_path / "run", **QUICK | options), tmp_path / "model.onnx", form="folded")
    image = plate(np.random.default_rng(0), "spot", (120, 90), (150, 260))
    image[20:40, 10:30] = 0  # This lies outside the region.
    left, top, right, bottom = Classifier(tmp_path / "model.onnx").predict(image)["where"]
    assert left <= 90 < right <= left + 48 and top <= 120 < bottom <= top + 48


@pytest.mark.parametrize(("name", "count"), [("folds", 1), ("checkpoint", 1)])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, name, count):
    data, options = plates(20) + plates(6, None) + plates(2, "spot", "spot"), QUICK | {"steps": 10}
    train_until(name, count, data, tmp_path / "broken", **options)
    with pytest.raises(KcnnError, match=r"cannot resume.*--good"):
        train(data, tmp_path / "broken", resume=True, **options | {"good": ["ok", "spot"]})
    resumed = train(data, tmp_path / "broken", resume=True, **options)
    assert same_weights(resumed, train(data, tmp_path / "whole", **options))


def test_the_pretrained_teacher_and_network_serve_by_default(tmp_path, monkeypatch, caplog):
    write_stand_ins(tmp_path / "models", depth=1, heads=1)
    monkeypatch.setenv("KCNN_MODELS", str(tmp_path / "models"))
    caplog.set_level("INFO", "kcnn")
    data = plates(20) + plates(10, None) + plates(4, None, "spot")
    run = train(data, tmp_path / "run", **BRIEF | {"pretrained": True})
    assert run.architecture.name == "inspect" and not run.metrics["prior"]["missed"]
    assert 4 <= int(re.search(r"takes (\d+) of 14 unlabelled", caplog.text)[1]) <= 10


def test_a_pile_of_defects_that_dinov2_cannot_see_does_not_join_the_good_parts(tmp_path, monkeypatch, caplog):
    write_stand_ins(tmp_path / "models", depth=1, heads=1)
    monkeypatch.setenv("KCNN_MODELS", str(tmp_path / "models"))
    blind = np.random.default_rng(0).uniform(size=(50, 8, 8)).astype(np.float32)
    monkeypatch.setattr("kcnn.trainer.priors.nearest.Patches.distances", lambda *_: blind)
    caplog.set_level("INFO", "kcnn")
    train(plates(20) + plates(30, None, "spot", at=(24, 24)), tmp_path / "run", **BRIEF | {"pretrained": True})
    assert "takes 0 of 30 unlabelled" in caplog.text


def test_a_val_split_with_enough_good_parts_sets_the_threshold_in_place_of_folds(tmp_path):
    held = [replace(each, split="val") for each in plates(25, seed=1)]
    run = train(plates(12) + held, tmp_path / "run", **BRIEF)
    figures = run.metrics["inspection"]
    assert (run.plan["folds"], figures["false_rejects"]["of"] + figures["suspects"]) == (0, 25)


def test_a_threshold_from_many_val_parts_rejects_the_share_that_was_asked(tmp_path):
    run = train(plates(24) + [replace(each, split="val") for each in plates(400, seed=1)], tmp_path / "run", **QUICK)
    new = plates(1000, seed=2)
    for asked in (0.05, 0.4):
        export(run, model := tmp_path / f"{asked}.onnx", false_rejects=asked, form="folded")
        assert share(model, new) == pytest.approx(asked, abs=3 * (asked * (1 - asked) * (1 / 400 + 1 / 1000)) ** 0.5)


def test_val_defects_of_a_kind_that_training_lacks_measure_the_misses(tmp_path):
    held = [replace(each, split="val") for each in plates(25, seed=1) + plates(4, "dent", "spot")]
    run = train(plates(12) + held, tmp_path / "run", **QUICK)
    missed = run.metrics["inspection"]["missed"]
    assert (run.labels, missed["count"], missed["of"]) == (("defect", "ok"), 0, 4)


def test_few_good_parts_train_and_the_advised_export_works(tmp_path, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "kcnn")
    train(plates(12), "run", **QUICK)
    assert "That takes 19" in caplog.text
    with pytest.raises(KcnnError, match="That takes at least 19"):
        export("run", "model.onnx")
    main(re.search(r"kcnn (export run .*)", caplog.text)[1].split())
    assert share("model.onnx", plates(10, flaw="spot")) == 1


def test_identical_good_images_pass_and_get_a_warning(tmp_path, caplog):
    flat = np.full((SIDE, SIDE), 140, np.uint8)
    run = train([replace(each, source=flat, group=None) for each in plates(24)], tmp_path / "run", **QUICK)
    assert "24 good images look like one part" in caplog.text
    export(run, tmp_path / "model.onnx", unfamiliar=False, form="folded")
    answers = Classifier(tmp_path / "model.onnx").predict([flat, plate(np.random.default_rng(0), "spot")])
    assert [answer["reject"] for answer in answers] == [False, True]


def test_two_processes_train_one_model(tmp_path):
    data = saved(tmp_path / "parts", plates(20) + plates(2, "spot", "spot"))
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    flags = f"--good ok --no-pretrained --size {SIDE} --steps 20 --folds 2 --device cpu"
    command = f"{torchrun} --local-addr 127.0.0.1 -m kcnn train {data} --out {tmp_path / 'run'} {flags}"
    result = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert Run.open(tmp_path / "run").metrics["inspection"]["roc_auc"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"good": ()}, "If they are good parts, add --good ok"),
        ({"good": "OK"}, "--good names 'OK'.*It has: 'ok'"),
        ({"arch": "compact"}, "not a network for --good"),
        ({"good": (), "arch": "inspect-plain"}, "Name the good class"),
        ({"kernel": "rbf"}, "--kernel does not apply"),
        ({"target_precision": 0.9}, "--target-precision does not apply"),
        ({"init": "earlier"}, "Leave out --init"),
        ({"max_ms": 2}, "Give --size"),
        ({"folds": 0}, "needs folds"),
        ({"labels_per_class": 5}, "at least 8 good images"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(KcnnError, match=message):
        train(plates(10), tmp_path / "run", **BRIEF | options)


def test_neither_tune_nor_init_takes_a_run_of_good_parts(good_only, tmp_path):
    with pytest.raises(KcnnError, match="no gamma or delta"):
        tune(plates(10), tmp_path / "tuned.json", good="ok")
    with pytest.raises(KcnnError, match="cannot go on from a run with --good"):
        train(examples(), tmp_path / "run", init=good_only / "run")


def test_a_val_split_that_lacks_the_labelled_defects_leaves_the_measuring_to_folds(tmp_path, caplog):
    held = [replace(each, split="val") for each in plates(25, seed=1)]
    run = train(plates(12) + plates(3, "spot", "spot") + held, tmp_path / "run", **BRIEF)
    assert run.metrics["inspection"]["missed"]["of"] == 3 and "held-out images are not used" in caplog.text


def test_the_advised_export_keeps_the_unfamiliar_check_if_the_training_images_allow_it(tmp_path, caplog):
    caplog.set_level("INFO", "kcnn")
    train(plates(20) + [replace(each, split="val") for each in plates(19, seed=1)], tmp_path / "run", **BRIEF)
    assert "kcnn export" in caplog.text and "--no-unfamiliar" not in caplog.text


def test_grey_parts_in_colour_files_and_deep_files_leave_room_for_a_defect(tmp_path):
    coloured = [replace(each, source=np.dstack([each.source] * 3)) for each in plates(24)]
    export(train(coloured, tmp_path / "colour", **QUICK), tmp_path / "model.onnx", form="folded")
    rusty = coloured[0].source.copy()
    rusty[20:36, 20:36] = (200, 120, 85)  # This has the plate's own brightness.
    assert Classifier(tmp_path / "model.onnx").predict(rusty)["defect_score"] > 0.9
    deep = [replace(each, source=each.source.astype(np.uint16) * 100) for each in plates(10)]
    (black, white), values = train(deep, tmp_path / "deep", **BRIEF).recipe.levels, np.array(pixels_of(deep))
    assert min(values.min() - black, white - values.max()) > (white - black) / 6


def test_a_bare_threshold_is_refused_everywhere_since_it_could_mean_either_rule(good_only, tmp_path):
    with pytest.raises(KcnnError, match="give --threshold and --reject"):
        export(good_only / "run", tmp_path / "model.onnx", threshold=0.8)
    with pytest.raises(KcnnError, match="give --threshold and --reject"):
        Classifier(good_only / "model.onnx", threshold=0.2)
    assert Classifier(good_only / "model.onnx", reject=["defect"], threshold=0.2).decision.reject.threshold == 0.2


def test_a_good_class_cannot_be_rejected_later(with_kinds, tmp_path):
    with pytest.raises(KcnnError, match="learnt 'dark' as good"):
        export(with_kinds, tmp_path / "model.onnx", good=["ok"])
    export(with_kinds, tmp_path / "model.onnx", form="plain")
    with pytest.raises(KcnnError, match="learnt 'dark' as good"):
        Classifier(tmp_path / "model.onnx", reject=["dark"])


def test_replacing_a_classifier_passes_no_more_classes_and_keeps_no_threshold_of_its_scale(with_kinds, tmp_path):
    data = plates(8, "dark", level=100) + plates(8, "line", "line") + plates(8) + plates(8, "spot", "spot")
    classifier, model = train(data, tmp_path / "run", **CLASSIFYING), tmp_path / "model.onnx"
    export(classifier, model, good=["ok"], threshold=0.95, form="plain", force=True)
    with pytest.raises(KcnnError, match="would pass 'dark'"):
        export(with_kinds, model, overwrite=True, form="plain")
    assert export(with_kinds, model, overwrite=True, good=["ok", "dark"], form="plain").reject.threshold == 0.5
    export(with_kinds, model, overwrite=True, reject=["spot"], threshold=0.3, form="plain")
    assert export(with_kinds, model, overwrite=True, form="plain").reject.threshold == 0.3
    assert export(with_kinds, model, overwrite=True, false_rejects=0.1, form="plain").reject.threshold == 0.5


def test_a_little_less_light_on_a_white_background_is_familiar_but_darkness_is_not(tmp_path):
    def on_white(listed):
        return [replace(each, source=np.pad(each.source, 48, constant_values=255)) for each in listed]

    export(train(on_white(plates(30)), tmp_path / "run", **BRIEF | {"size": "160"}), tmp_path / "m.onnx", force=True)

    def unfamiliar(light):
        lit = [replace(each, source=(light * each.source).astype(np.uint8)) for each in on_white(plates(20, seed=3))]
        return share(tmp_path / "m.onnx", lit, "unfamiliar")

    assert unfamiliar(0.86) <= 0.1 and unfamiliar(0.5) == 1


def test_a_model_with_a_region_learns_its_frames_size_and_rejects_a_cropped_image(tmp_path, caplog):
    cropped = plates(1, seed=3, shape=(48, 48))
    export(
        train(plates(30) + cropped, tmp_path / "run", **BRIEF, region="12.5%,12.5%,87.5%,87.5%"),
        tmp_path / "m",
        force=True,
    )
    assert "will flag these as wrong_size" in caplog.text
    assert share(tmp_path / "m", cropped, "wrong_size") == 1 and share(tmp_path / "m", plates(3), "wrong_size") == 0
