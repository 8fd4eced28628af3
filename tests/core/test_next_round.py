"""`kcnn eval old new`, for models that reject."""

import json

import pytest
from scipy.stats import binomtest

from kcnn.cli import main
from kcnn.rejecting import Reject
from tests.models import picture, write_model

# Each model scores its three classes by an image's red, green and blue.
RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)
REDDISH, FAINT_RED = (90, 120, 0), (100, 120, 0)


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(old, new, images, *flags):
        for name, (labels, rejected, threshold) in (("old", old), ("new", new)):
            write_model(
                tmp_path / name, labels.split(), reject=Reject((*rejected.split(),), threshold) if rejected else None
            )
        for number, (label, colour, count) in enumerate(images):
            (folder := tmp_path / "test" / label).mkdir(parents=True, exist_ok=True)
            for copy in range(count):
                (folder / f"{number}-{copy}.png").write_bytes(picture(colour))
        outputs = []
        for form in (["--json"], []):
            try:
                status = main(["eval", "old", "new", "test", "--fail-if-worse", "--device", "cpu", *form, *flags]) or 0
            except SystemExit as stop:
                status = stop.code
            outputs.append(capsys.readouterr())
        (comparison,) = json.loads(outputs[0].out)["comparisons"]
        return status, comparison, outputs[1].out, outputs[1].err

    return run


def counts(test):
    return test["first"]["count"], test["second"]["count"], test["first"]["of"]


def test_a_model_that_is_right_more_often_but_passes_more_bad_parts_does_not_lead(compare):
    strict, loose = ("crack ok dent", "crack dent", 0.2), ("crack ok dent", "crack dent", 0.5)
    images = [("ok", REDDISH, 30), ("ok", GREEN, 10), ("crack", FAINT_RED, 7), ("crack", RED, 3), ("dent", BLUE, 5)]
    status, found, text, err = compare(strict, loose, images, "--report", "eval.html")
    rejecting = found["rejecting"]
    assert counts(rejecting["escapes"]) == (0, 7, 15) and counts(rejecting["false_rejects"]) == (30, 0, 40)
    assert {kind: counts(test) for kind, test in rejecting["escapes_by_kind"].items()} == {
        "crack": (0, 7, 10),
        "dent": (0, 0, 5),
    }
    assert rejecting["escapes"]["p_value"] == pytest.approx(binomtest(0, 7).pvalue)
    assert rejecting["escapes"]["second"]["interval"] == pytest.approx(
        binomtest(7, 15).proportion_ci(method="wilson"), abs=1e-3
    )
    # The two have the same scores, so at equal false rejects they are the same.
    assert counts(rejecting["at_equal_false_rejects"]["escapes"]) == (0, 0, 15)
    assert counts(rejecting["at_equal_false_rejects"]["false_rejects"]) == (30, 30, 40)
    with open("eval.html") as file:  # noqa: PTH123
        page = file.read()
    for shown in (text, page):
        assert " leads " not in shown and "new lets more bad parts through (7 of 15, against 0)" in shown
        assert "7 of 10 (40% to 89%)" in shown and "At equal false rejects" in shown
    assert status == 3 and found["second_is_worse"] and "new is worse than old" in err


def test_a_model_with_a_further_class_leads_by_the_kind_that_it_catches(compare):
    images = [("ok", GREEN, 10), ("crack", RED, 5), ("dent", BLUE, 8)]
    status, found, text, _ = compare(("crack ok other", "crack", 0.5), ("crack ok dent", "crack dent", 0.5), images)
    assert counts(found["rejecting"]["escapes_by_kind"]["dent"]) == (8, 0, 8)
    assert status == 0 and not found["second_is_worse"] and "new leads old, by more than noise." in text


def test_a_class_that_only_the_old_model_rejects_is_still_bad(compare):
    images = [("ok", GREEN, 10), ("crack", RED, 5), ("dent", BLUE, 1)]
    status, _, text, _ = compare(("crack ok dent", "crack dent", 0.5), ("crack ok dent", "crack", 0.5), images)
    assert status == 3 and "(1 of 6, against 0)" in text and " leads " not in text


def test_losing_a_kind_is_worse_though_fewer_bad_parts_pass_in_all(compare):
    images = [("ok", GREEN, 10), ("crack", RED, 3), ("dent", BLUE, 20)]
    status, _, text, _ = compare(("crack ok a", "crack", 0.5), ("b ok dent", "dent", 0.5), images)
    assert status == 3 and "new lets more of 'crack' through (3 of 3, against 0)" in text and " leads " not in text


def test_rejecting_everything_is_worse(compare):
    images = [("ok", GREEN, 10), ("crack", FAINT_RED, 10)]
    status, _, text, _ = compare(("crack ok dent", "crack", 0.5), ("crack ok dent", "crack", 0), images)
    assert status == 3 and "new rejects more good parts (10 of 10, against 0)" in text


def test_losing_the_reject_rule_is_worse(compare):
    images = [("ok", GREEN, 3), ("crack", RED, 3)]
    status, _, text, _ = compare(("crack ok dent", "crack", 0.5), ("crack ok dent", "", None), images)
    assert status == 3 and "new has no reject rule" in text


def test_a_rule_that_a_flag_lends_does_not_hide_that_the_new_file_has_none(compare):
    images, flags = [("ok", GREEN, 3), ("crack", RED, 3)], ("--reject", "crack")
    status, found, _, err = compare(("crack ok dent", "crack", 0.5), ("crack ok dent", "", None), images, *flags)
    assert status == 3 and found["second_is_worse"] and "has no reject rule of its own" in err
    assert compare(("crack ok dent", "", None), ("crack ok dent", "", None), images, *flags)[0] == 0


def test_losing_the_threshold_for_uncertain_answers_is_worse(tmp_path, capsys):
    (tmp_path / "test" / "red").mkdir(parents=True)
    (tmp_path / "test" / "red" / "0.png").write_bytes(picture(RED))
    careful, bare = str(write_model(tmp_path / "a.onnx", threshold=0.8)), str(write_model(tmp_path / "b.onnx"))
    main(["eval", bare, careful, str(tmp_path / "test"), "--fail-if-worse"])
    with pytest.raises(SystemExit, match="3"):
        main(["eval", careful, bare, str(tmp_path / "test"), "--fail-if-worse"])
    assert "has no threshold for uncertain answers" in capsys.readouterr().err


def test_the_guard_does_not_pass_a_model_on_good_parts_alone(compare):
    model = "crack ok dent", "crack", 0.5
    status, _, text, err = compare(model, model, [("ok", GREEN, 5)])
    assert status == 1 and "escapes are unknown" in text and "needs both good and bad images" in err


def test_without_a_rule_a_more_accurate_model_that_calls_more_bad_images_good_does_not_lead(compare):
    images = [("ok", RED, 30), ("ok", GREEN, 2), ("crack", RED, 2), ("crack", BLUE, 20)]
    status, found, text, _ = compare(("dent ok crack", "", None), ("ok dent crack", "", None), images)
    assert found["mean_class_accuracy"]["significant"] and found["mean_class_accuracy"]["difference"] > 0
    assert status == 3 and " leads " not in text and "but calls 2 more bad images good" in text


def test_classifiers_are_guarded_by_their_accuracy(compare):
    images = [("cat", RED, 10), ("dog", GREEN, 10)]
    assert compare(("cat dog fox", "", None), ("cat fox dog", "", None), images)[0] == 3
    assert compare(("cat fox dog", "", None), ("cat dog fox", "", None), images)[0] == 0


def test_the_guard_stops_at_a_new_class_that_the_new_model_passes(compare):
    images = [("ok", GREEN, 10), ("crack", RED, 5), ("dent", BLUE, 8)]
    status, _, _, err = compare(("crack ok other", "crack other", 0.5), ("crack ok dent", "crack", 0.5), images)
    assert status == 1 and "new passes dent, which old does not know" in err
