"""Finding parts against the empty scene, with no model."""

import numpy as np
import pytest
from PIL import Image

from kcnn import ImageError, KcnnError
from kcnn.parts.sizes import UsualSize
from kcnn.parts.watching import Passage, Sighting, watch
from tests.belts import BAD, HEIGHT, WIDTH, belt, decoded, faults, part, passages, pixels, whole_view


def disc():
    rows, columns = np.mgrid[:64, :64] - 31.5
    return np.dstack([part((150, 150, 160)), 255 * (np.hypot(rows, columns) < 32).astype(np.uint8)])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"direction": "left", "speeds": (0.15,)},
        {"direction": "up", "surface": "slats"},
        {"direction": "down", "surface": "plain", "empty_frames": 1},
        {"stops": 1, "speeds": (0.08,)},
        {"flicker": 0.06, "drift": 0.3, "noise": 8, "colour": (25, 25, 25)},
        {"part": 0.15, "gaps": (1.5, 3), "speeds": (0.1,), "stops": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [part, disc])
def test_each_part_passes_once_and_is_seen_only_whole_and_in_its_true_box(shape, changes):
    frames = belt([shape()] * 5, **changes)
    events = list(watch(decoded(pixels(frames)), whole_view, None, "belt"))
    passed = [each for each in events if isinstance(each, Passage)]
    assert [(each.number, each.fault) for each in passed] == [(number, None) for number in range(5)]
    numbers = {each.best.track: each.number for each in passed}
    for each in (event for event in events if isinstance(event, Sighting)):
        true = frames[each.frame.number].boxes[numbers[each.track]]
        assert min(true) >= 0 and true[2] <= WIDTH and true[3] <= HEIGHT
        assert not each.is_new
        inward = np.subtract(each.box, true) * [1, 1, -1, -1]
        # A slat that lies against a part may be taken for its edge, up to two cells away.
        assert inward.max() <= 3 and inward.min() >= (-6 if changes.get("surface") == "slats" else -3)


def test_a_parts_passage_comes_in_the_first_frame_in_which_it_is_no_longer_whole():
    frames, read = belt([part()] * 2), []
    source = (read.append(frame.number) or frame for frame in decoded(pixels(frames)))
    for passage in (event for event in watch(source, whole_view, None, "belt") if isinstance(event, Passage)):
        assert read[-1] == passage.last.number + 1
        assert frames[read[-1]].boxes[passage.number][2] > WIDTH - 4


def test_a_part_that_is_much_like_the_belt_is_found():
    assert faults(pixels(belt([part((92, 98, 96))] * 3, surface="plain"))) == [None] * 3
    assert faults(pixels(belt([part((86, 76, 60))] * 3))) == [None] * 3


def test_an_empty_belt_gives_nothing_in_changing_light(caplog):
    frames = pixels(belt([], empty_frames=60, flicker=0.05))
    assert faults([*frames, *((0.6 * frame).astype(np.uint8) for frame in frames)]) == []
    assert "No part was found" in caplog.text


def test_a_belt_that_stands_still_at_first_keeps_its_allowance_for_texture():
    frames = pixels(belt([part()] * 3, surface="slats"))
    assert faults([frames[0]] * 100 + frames) == [None] * 3


def test_a_camera_of_over_8_bits_may_use_any_part_of_its_range():
    assert faults([frame[..., 1:2].astype(np.uint16) * 4 + 900 for frame in pixels(belt([part()] * 3))]) == [None] * 3


def test_parts_side_by_side_each_pass():
    lanes = (pixels(belt([part()] * 3, height=72, part=0.5, flicker=0, gaps=(1,), seed=seed)) for seed in (0, 1))
    assert faults([np.vstack(pair) for pair in zip(*lanes, strict=True)]) == [None] * 6


def test_two_parts_that_come_in_touching_and_half_a_part_are_reported():
    pair = part(height=32, width=64)
    single = np.dstack([part(height=32, width=64), np.tile(np.uint8([255, 0]).repeat(32), (32, 1))])
    half = np.dstack([pair, np.tile(np.uint8([255, 0, 0, 0]).repeat(16), (32, 1))])
    found = faults(pixels(belt([single] * 3 + [pair, single, half, single])))
    assert found == [None, None, None, "touching", None, "wrong_size", None]


def test_a_second_product_is_accepted_once_it_has_come_a_few_times_but_a_pair_never_is():
    usual, larger, pair = UsualSize(), (0, 0, 150, 150), (0, 0, 200, 100)
    assert [usual.fault_of((0, 0, 100, 100)) for _ in range(30)] == [None] * 30
    assert [usual.fault_of(larger) for _ in range(5)] == ["touching"] * 3 + [None] * 2
    assert [usual.fault_of(pair) for _ in range(5)] == ["touching"] * 5


def drawn(count, places):
    """Frames of a plain belt, with a square at each (left, side) that `places` gives for the frame's number."""
    frames = pixels(belt([], empty_frames=count, surface="plain"))
    for number, frame in enumerate(frames):
        for left, side in places(number):
            frame[50 : 50 + side, max(0, left) : max(0, left + side)] = BAD
    return frames


def test_a_part_that_runs_into_a_standing_one_rejects_both():
    def places(number):
        second = 10 * number - 150
        return [(max(min(10 * number - 60, 140), second + 40), 40), (second, 40)]

    assert faults(drawn(60, places)) == ["touching"] * 2


def test_parts_that_are_put_down_in_turn_each_pass():
    assert faults(drawn(30, lambda number: [(100, 40)] * (number > 5 and number % 5 > 0))) == [None] * 5


def test_a_part_that_is_put_down_against_one_that_has_had_its_row_is_reported():
    frames = drawn(50, lambda number: [(min(10 * number - 60, 240), 40), *[(200, 40)] * (number > 40)])
    assert faults(frames) == [None, "touching"]


def test_a_small_thing_that_rolls_against_a_part_is_reported():
    frames = drawn(50, lambda number: [(8 * number - 60, 60), (min(12 * number - 150, 8 * number - 75), 15)])
    assert faults(frames) == ["touching"] * 2


def test_a_part_in_the_first_frame_is_noticed_when_it_moves_much_later(tmp_path, caplog):
    frames = pixels(belt([], empty_frames=90))
    for number, frame in enumerate(frames):
        frame[50:90, 100 + 8 * max(0, number - 60) :][:, :40] = BAD
    with pytest.raises(ImageError, match="do not look empty"):
        faults(frames)
    Image.fromarray(frames[0]).save(tmp_path / "empty.png")
    faults(frames[80:], empty=tmp_path / "empty.png")
    assert "--empty seems to show a part" in caplog.text


def test_an_unbroken_row_of_parts_is_reported_at_once_and_then_each_second():
    frames = belt([part()] * 16, gaps=(0,))
    passed = passages(decoded(pixels(frames)))
    assert {each.fault for each in passed} == {"blocked"} and len(passed) >= 3
    assert frames[passed[0].last.number - 1].boxes[0][2] < WIDTH
    assert [each.first.number for each in passed[1:]] == [each.last.number + 1 for each in passed[:-1]]
    assert passed[-1].last.number >= max(number for number, shot in enumerate(frames) if shot.boxes) - 1


def test_a_covered_camera_is_reported_and_parts_are_found_again_afterwards():
    empty, later = pixels(belt([], empty_frames=30)), pixels(belt([part()] * 2))
    found = faults([*empty, *(frame // 30 for frame in empty), *later])
    assert set(found[:-2]) == {"blocked"} and found[-2:] == [None, None]


def test_a_part_that_is_never_wholly_in_view_is_reported():
    frames = pixels(belt([part()] * 2, gaps=(2,)))
    assert faults([frame[:80] for frame in frames]) == ["partly_seen"] * 2
    assert faults(frames[:7]) == ["partly_seen"]


def test_only_sound_frames_are_shown_to_the_model():
    frames = belt([part()] * 2, gaps=(4,))
    first, second = ([number for number, shot in enumerate(frames) if index in shot.boxes] for index in (0, 1))
    damaged = {*first, *second[:12]}
    events = list(watch(decoded(pixels(frames), damaged), whole_view, None, "belt"))
    assert [each.fault for each in events if isinstance(each, Passage)] == ["damaged", None]
    assert not damaged & {each.frame.number for each in events if isinstance(each, Sighting)}


def test_the_part_after_a_gap_in_time_is_not_taken_for_the_one_before_it():
    frames = decoded(pixels(belt([part()])))
    later = [frame._replace(seconds=frame.seconds + 5) for frame in frames[16:]]
    assert len(passages(frames[:16] + later)) == 2


def test_a_region_is_the_place_that_is_watched():
    frames = belt([part()] * 3)
    for shot in frames[10:]:
        shot.pixels[:20] = BAD
    passed = passages(decoded(pixels(frames)), view=lambda *_: (80, 30, 176, 114))
    assert [each.fault for each in passed] == [None] * 3
    for each in passed:
        for moment in (each.first, each.last):
            left, _, right, _ = frames[moment.number].boxes[each.number]
            assert left >= 78 and right <= 178


@pytest.mark.parametrize("gap", [0, 1])
def test_a_start_that_is_not_empty_is_refused_unless_the_empty_scene_is_given(gap, tmp_path):
    textured = np.random.default_rng(0).integers(60, 256, (4, 4, 3), np.uint8).repeat(16, 0).repeat(16, 1)
    frames, events = pixels(belt([textured] * 12, gaps=(gap,))), []
    with pytest.raises(ImageError, match=r"do not look empty.*--empty"):
        events.extend(watch(decoded(frames[26:]), whole_view, None, "belt"))
    assert events[-1].fault == "blocked"

    Image.fromarray(frames[0]).save(empty := tmp_path / "empty.png")
    found = faults(frames[26:], empty=empty)
    assert set(found) == {"blocked"} if not gap else found[-11:] == [None] * 11
    with pytest.raises(KcnnError, match="--empty is 256x144, and belt is 256x100"):
        faults([frame[:100] for frame in frames], empty=empty)


def test_a_part_in_view_when_the_video_fails_still_passes():
    frames, events = decoded(pixels(belt([part()]))), []
    smaller = frames[16]._replace(pixels=frames[16].pixels[:100])
    with pytest.raises(ImageError, match="frame 16 is 256x100"):
        events.extend(watch([*frames[:16], smaller], whole_view, None, "belt"))
    assert isinstance(events[-1], Passage) and events[-1].last.number == 15
