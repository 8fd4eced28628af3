import os
import pickle
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kcnn import ImageError
from kcnn.video import clips, frames, scanning
from kcnn.video.clips import Clip
from kcnn.video.frames import ClipFrame
from kcnn.video.scanning import group_of, group_starts, useful_frames
from tests.clips import blocks, turn_clockwise, write_clip

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


def converted(source, name, *options, before=()):
    target = source.with_name(name)
    subprocess.run(["ffmpeg", "-v", "error", *before, "-i", source, *options, target], check=True)
    return target


@pytest.mark.parametrize("name", ["12:30.mp4", os.fsdecode(b"caf\xe9 %03d.mp4")])
def test_a_sideways_clip_of_any_name_is_read_upright(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = write_clip(tmp_path / "clip.mp4", [blocks(0)] * 3)
    stored = next(iter(Clip(path))).pixels
    path = turn_clockwise(path).rename(name)
    shots = list(Clip(path))
    assert [shot[:2] for shot in shots] == [(0, 0), (1, 0.04), (2, 0.08)]
    assert np.array_equal(shots[0].pixels, np.rot90(stored, -1))
    assert ClipFrame(path, 1).size() == (64, 48)


@pytest.mark.parametrize("suffix", [".avi", ".mkv", ".ts"])
def test_a_clip_that_is_cut_off_gives_its_frames_and_says_how_far_it_got(tmp_path, capfd, suffix):
    path = write_clip(tmp_path / f"clip{suffix}", map(blocks, range(40)))
    assert len(list(Clip(path))) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3 | 1])
    capfd.readouterr()
    shots = []
    with pytest.raises(ImageError, match="cut off") as error:
        shots.extend(Clip(path))
    assert 15 < len(shots) < 35
    assert f"{len(shots)} frames could be read, up to {shots[-1].seconds:.1f} seconds" in str(error.value)
    assert len(useful_frames(path)) >= len(shots) - 1


@pytest.mark.parametrize(("keep", "message"), [(0, "is empty"), (3, "not a video"), (900, "cut off")])
def test_a_clip_with_no_frames_names_the_cause(tmp_path, keep, message):
    path = write_clip(tmp_path / "clip.mp4", map(blocks, range(9)))
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ImageError, match=message):
        useful_frames(path)


@needs_ffmpeg
def test_h264_is_read_past_damage_and_a_trimmed_clip_is_sound(tmp_path):
    source = write_clip(tmp_path / "source.avi", map(blocks, range(60)))
    path = converted(source, "clip.mp4", "-pix_fmt", "yuv420p", "-g", "20", "-movflags", "+faststart")
    trimmed = Clip(converted(path, "trimmed.mp4", "-c", "copy", before=("-ss", "0.4")))
    assert len(list(trimmed)) == 50 < trimmed.stated_frames
    content, shots = path.read_bytes(), []
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(middle // 4) + content[middle + middle // 4 :])
    with pytest.raises(ImageError, match="damaged from frame"):
        shots.extend(Clip(path))
    assert len(shots) < 60 and shots[-1].seconds == 2.36
    path.write_bytes(content[:middle])
    with pytest.raises(ImageError, match="cut off"):
        list(Clip(path))


@needs_ffmpeg
@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_frames_in_any_order_are_those_of_a_plain_reading_at_an_uneven_rate(tmp_path, monkeypatch, name):
    monkeypatch.setattr(frames, "_MIN_SEEK_FRAMES", 5)
    source = write_clip(tmp_path / "source.avi", map(blocks, range(200)))
    uneven = "-vf", "select='lt(n,30)+gt(n,170)+not(mod(n,6))'", "-vsync", "vfr"
    path = converted(source, name, *uneven, "-pix_fmt", "yuv420p", "-g", "10", "-preset", "veryfast")
    expected = [shot.pixels for shot in Clip(path)]
    order = random.Random(0).choices(range(len(expected)), k=60)
    with ThreadPoolExecutor(3) as pool:
        for number, pixels in zip(order, pool.map(lambda n: ClipFrame(path, n).read(), order), strict=True):
            assert np.array_equal(pixels, expected[number])


def test_frames_in_order_are_decoded_once_and_a_scan_is_remembered(tmp_path, monkeypatch):
    path, steps, advance = write_clip(tmp_path / "clip.mp4", map(blocks, range(30))), [], Clip.advance
    found = useful_frames(path)
    scanning._scan.cache_clear()
    monkeypatch.setattr(clips.Clip, "advance", lambda self: steps.append(1) or advance(self))
    assert useful_frames(path) == found == pickle.loads(pickle.dumps(found))
    for frame, _ in found:
        frame.read()
    assert len(steps) == len(found) == 30
    with pytest.raises(ImageError, match=r"no frame 30\. The clip has 30 frames"):
        ClipFrame(path, 30).read()


def test_noise_adds_nothing_and_a_scratch_in_one_frame_does(tmp_path):
    noise = np.random.default_rng(0).normal(0, 4, (100, 240, 320, 1))
    scene = (noise + np.linspace(60, 200, 320)[:, None] * (1, 0.9, 0.8)).astype(np.uint8)
    scene[50, 100:112, 200:202] = 0
    scene[52:55, :80, :80] = 255
    path = write_clip(tmp_path / "clip.mp4", list(scene))
    numbers, groups = zip(*[(frame.number, group) for frame, group in useful_frames(path)], strict=True)
    assert numbers == (0, 50, 52)
    assert group_of(ClipFrame(path, 49)) == groups[0] != groups[1] == groups[2] == group_of(ClipFrame(path, 99))


def test_a_scene_that_never_rests_is_cut_where_it_is_quietest():
    assert group_starts(np.arange(400) / 25) == [0, 100, 200, 300]
    assert group_starts(np.r_[0:50, 60:170] / 25) == [0, 50]
