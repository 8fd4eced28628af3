"""Which of two models is better, and whether a new one may replace the old, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kcnn.reports.comparing import SIDES, Comparison
from kcnn.text import counted, percent

Test = Mapping[str, Any]


def drawbacks(comparison: Comparison, side: str) -> list[str]:
    """Return each way in which the model on one `side` is worse than the other, as the end of a sentence.

    One more escape counts, even if it could be noise, since a bad part that passes is the worst outcome.
    """
    found, rejecting, other = [], comparison.get("rejecting"), SIDES[side == "first"]

    def counts(test: Test) -> str:
        return f"({test[side]['count']:,} of {test[side]['of']:,}, against {test[other]['count']:,})"

    if not _has_rule(comparison):
        test = comparison["mean_class_accuracy"]
        if test["significant"] and (test["difference"] < 0) == (side == "second"):
            found.append(f"has {100 * abs(test['difference']):.1f} points less mean class accuracy")
    if not rejecting:
        return found
    if rejecting["has_rule"] == [side == "second", side == "first"]:
        found.append("has no reject rule")
    if _excess(rejecting["escapes"], side) > 0:
        found.append(f"lets more bad parts through {counts(rejecting['escapes'])}")
    else:
        for kind, test in rejecting["escapes_by_kind"].items():
            # A rare kind has too few images for any test, so losing half of them counts too.
            if (more := _excess(test, side)) > 1 and (test["significant"] or 2 * more >= test[side]["of"]):
                found.append(f"lets more of {kind!r} through {counts(test)}")
    if _has_rule(comparison) and _excess(test := rejecting["false_rejects"], side) > 0 and test["significant"]:
        found.append(f"rejects more good parts {counts(test)}")
    return found


def sentences(comparison: Comparison) -> list[str]:
    """Say which of two models leads, and whether the lead could be noise. The first sentence is the main one."""
    return _on_rejecting(comparison) if _has_rule(comparison) else _on_accuracy(comparison)


def _on_rejecting(comparison: Comparison) -> list[str]:
    rejecting, faults = comparison["rejecting"], {side: drawbacks(comparison, side) for side in SIDES}
    escapes, false_rejects = rejecting["escapes"], rejecting["false_rejects"]
    verdict = "Neither model is clearly better."
    for side, other in (SIDES, SIDES[::-1]):
        gains = any(test["significant"] and _excess(test, side) < 0 for test in (escapes, false_rejects))
        loses_a_kind = any(_excess(test, side) > 0 for test in rejecting["escapes_by_kind"].values())
        if gains and escapes[side]["of"] and not (faults[side] or loses_a_kind):
            verdict = f"{comparison[side]} leads {comparison[other]}, by more than noise."
    found = [verdict, *(f"{comparison[side]} {' and '.join(faults[side])}." for side in SIDES if faults[side])]
    if not escapes["first"]["of"]:
        found.append("No image is of a bad part, so the escapes are unknown.")
    elif (equal := rejecting["at_equal_false_rejects"]) and (more := _excess(test := equal["escapes"], "second")):
        found.append(
            f"With both thresholds set for equal false rejects, {comparison['second']} would let "
            f"{abs(more):,} {'more' if more > 0 else 'fewer'} through than {comparison['first']}. {_noise(test)}"
        )
    return found


def _on_accuracy(comparison: Comparison) -> list[str]:
    first, second = comparison["first"], comparison["second"]
    only_first, only_second = comparison["only_first_right"], comparison["only_second_right"]
    if not only_first and not only_second:
        return [f"{first} and {second} get exactly the same images right."]
    measures = {"mean class accuracy": comparison["mean_class_accuracy"], "accuracy": comparison["accuracy"]}
    if len({(np.sign(test["difference"]), test["significant"]) for test in measures.values()}) == 1:
        del measures["accuracy"]  # Both measures agree, so one sentence is enough.
    found = []
    for measure, test in measures.items():
        if not (difference := test["difference"]):
            found.append(f"{first} and {second} have the same {measure}.")
            continue
        ahead, behind = SIDES[::-1] if difference > 0 else SIDES
        points = f"{100 * abs(difference):.1f} points of {measure}"
        claim = f"leads {comparison[behind]} by {points}"
        if "rejecting" in comparison and (more := _excess(comparison["rejecting"]["escapes"], ahead)) > 0:
            claim = f"gains {points} on {comparison[behind]}, but calls {counted(more, 'more bad image')} good"
        found.append(f"{comparison[ahead]} {claim}. {_noise(test)}")
    return [*found, f"Only {first} is right on {counted(only_first)}, and only {second} on {only_second:,}."]


def escape_rows(comparison: Comparison) -> list[list[str]]:
    """Return a table of two models that reject: what is counted, each model's count with its interval, and p."""
    if not _has_rule(comparison):
        return []
    rejecting, rows = comparison["rejecting"], []
    parts = {"At their own thresholds": rejecting, "At equal false rejects": rejecting["at_equal_false_rejects"]}
    for title, part in parts.items():
        if part:
            kinds = {f"    {kind}": test for kind, test in part["escapes_by_kind"].items()}
            tests = {"  Bad parts passed": part["escapes"], **kinds, "  Good parts rejected": part["false_rejects"]}
            rows.append([title, "", "", ""])
            rows += [[name, *(error_count(t[side]) for side in SIDES), _p_value(t)] for name, t in tests.items()]
    return rows


def error_count(errors: Test) -> str:
    """Return a result of `error_rate` as text, such as "3 of 40 (2.6% to 20%)"."""
    return f"{errors['count']:,} of {errors['of']:,} ({percent_range(errors['interval'])})"


def percent_range(interval: Sequence[float]) -> str:
    return " to ".join(percent(end, 0) for end in interval)


def _has_rule(comparison: Comparison) -> bool:
    return "rejecting" in comparison and any(comparison["rejecting"]["has_rule"])


def _excess(test: Test, side: str) -> int:
    """Return how many more errors the model on one `side` made than the other."""
    return int(2 * test[side]["count"] - test["first"]["count"] - test["second"]["count"])


def _noise(test: Test) -> str:
    value = _p_value(test)
    verdict = "That is more than noise" if test["significant"] else "That could be noise"
    return f"{verdict} (p {value if value.startswith('<') else f'= {value}'})."


def _p_value(test: Test) -> str:
    return "< 0.001" if test["p_value"] < 0.001 else f"{test['p_value']:.3f}"
