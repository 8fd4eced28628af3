import os
import pickle
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import av
import numpy as np
import pytest
from PIL import Image

from kcnn import Classifier, ImageError
from kcnn.cli import main
from kcnn.video import clips, frames, scanning
from kcnn.video.clips import Clip
from kcnn.video.files import is_clip
from kcnn.video.frames import ClipFrame
from kcnn.video.scanning import group_of, group_starts, useful_frames
from tests.clips import H264, MOVING, blocks, encoded, needs_ffmpeg, with_matrix, write_clip
from tests.models import picture, write_model


def converted(source, name, *options, before=()):
    target = source.with_name(name)
    subprocess.run(["ffmpeg", "-v", "error", *before, "-i", source, *options, target], check=True)
    return target


@pytest.mark.parametrize("name", ["12:30.mp4", os.fsdecode(b"caf\xe9 %03d.mp4")])
def test_a_sideways_clip_of_any_name_is_read_upright(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = write_clip(tmp_path / "clip.mp4", [blocks(0)] * 3)
    stored = next(iter(Clip(path))).pixels
    path = with_matrix(path, 0, 1, -1, 0).rename(name)
    shots = list(Clip(path))
    assert [shot[:2] for shot in shots] == [(0, 0), (1, 0.04), (2, 0.08)]
    assert np.array_equal(shots[0].pixels, np.rot90(stored, -1))
    assert ClipFrame(path, 1).layout() == (64, 48, 3, 1)


@needs_ffmpeg
@pytest.mark.parametrize("name", ["tagged.avi", "tagged.mkv", "tagged.mp4"])
def test_a_cameras_tags_need_not_be_utf8(tmp_path, name):
    tags = ["-metadata", b"title=caf\xe9", "-metadata:s:v", b"title=caf\xe9"]
    assert len(list(Clip(converted(write_clip(tmp_path / "clip.mp4", [blocks(0)] * 3), name, *tags)))) == 3


@pytest.mark.parametrize(
    "matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (-1, 0, 0, -1), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, -1, 0)]
)
def test_each_display_matrix_moves_a_pixel_where_it_says(tmp_path, matrix):
    path = write_clip(tmp_path / "clip.mp4", [blocks(0)])
    stored, shown = (next(iter(Clip(path))).pixels, next(iter(Clip(with_matrix(path, *matrix)))).pixels)
    (a, b, c, d), (y, x) = matrix, np.indices(stored.shape[:2])
    across, down = a * x + c * y, b * x + d * y
    assert np.array_equal(shown[down - down.min(), across - across.min()], stored)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options", "rate"),
    [
        ("a.mjpeg", "", 25),
        ("a.bin", "-f mjpeg", 25),
        ("a.264", f"{H264} -f h264", 30),
        ("a.mxf", "-vf setpts=N/25/TB -r 25", 25),
        ("a.y4m", "", 30),
        ("a.avi", H264, 30),
        ("unnamed", f"{H264} -f mp4", 30),
        ("interlaced.mp4", f"{H264} -flags +ildct+ilme", 30),
        ("full.mkv", f"{H264} -vf scale=out_color_matrix=bt709:out_range=pc -colorspace bt709 -color_range pc", 30),
    ],
)
def test_a_clip_is_known_by_its_content_and_gives_the_frames_that_ffmpeg_does(tmp_path, name, options, rate):
    path = encoded(tmp_path / name, options)
    raw = converted(path, "frames.raw", "-vsync", "0", "-f", "rawvideo", "-pix_fmt", "bgr24").read_bytes()
    shots = list(Clip(path))
    assert is_clip(path) and [shot.seconds for shot in shots] == [round(n / rate, 3) for n in range(60)]
    assert np.abs(np.ravel([shot.pixels for shot in shots]).astype(int) - np.frombuffer(raw, np.uint8)).max() <= 2


@needs_ffmpeg
def test_grey_of_12_bits_keeps_its_values_and_odd_colour_tags_are_read_or_named(tmp_path):
    source = "color=s=64x48:d=0.1,format=gray12le,lut=2000"
    assert {shot.pixels.max() for shot in Clip(encoded(tmp_path / "a.mkv", "-c:v ffv1", source))} == {2000}
    assert len(list(Clip(encoded(tmp_path / "log.mp4", f"{H264} -color_trc log100")))) == 60
    with pytest.raises(ImageError, match=r"b\.mp4: .* colour space"):
        list(Clip(encoded(tmp_path / "b.mp4", f"{H264} -colorspace ycgco")))


def test_an_animations_transparent_pixels_are_white(tmp_path):
    first, second = (Image.new("RGBA", (8, 8), (200, 0, 0, alpha)) for alpha in (0, 255))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second], duration=100)
    assert [shot.pixels[0, 0].tolist() for shot in Clip(tmp_path / "a.png")] == [[255, 255, 255], [0, 0, 200]]


@needs_ffmpeg
def test_a_playlist_a_song_and_a_photo_with_further_jpegs_are_no_clips(tmp_path):
    write_clip(tmp_path / "a.ts", [blocks(0)] * 9)
    (playlist := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.ts\n")
    with pytest.raises(ImageError, match="not a video"):
        Clip(playlist)
    (photo := tmp_path / "photo.jpg").write_bytes(picture("red", format="JPEG") * 3)
    assert not is_clip(photo, trust_suffix=False) and not is_clip(encoded(tmp_path / "song.m4a", source="sine=d=1"))


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "source", "options"),
    [
        ("repeats.ogv", "testsrc2=s=96x64:r=1:d=4", "-vf fps=30 -g 300"),
        ("lapse.mkv", "testsrc2=s=96x64:r=1/100:d=300", f"-f lavfi -i anullsrc=r=16000:d=300 -c:a mp2 {H264}"),
        ("long-sound.mp4", MOVING, f"-f lavfi -i sine=d=4 {H264}"),
        ("long-sound.avi", MOVING, "-f lavfi -i sine=d=4"),
        ("late.mkv", MOVING, f"{H264} -output_ts_offset 100"),
        ("a.m2ts", MOVING, H264),
        ("multipart.mjpg", MOVING, "-f mpjpeg"),
        ("a.gif", MOVING, ""),
    ],
)
def test_an_unusual_clip_that_is_sound_gets_no_complaint(tmp_path, caplog, name, source, options):
    shots = list(Clip(encoded(tmp_path / name, options, source)))
    assert len(shots) >= 3 and not any(shot.damaged for shot in shots) and not caplog.text


@needs_ffmpeg
@pytest.mark.parametrize("b_frames", [0, 3])
@pytest.mark.parametrize("lost", [1, 7, 16])
def test_every_frame_that_lost_packets_changed_is_marked(tmp_path, lost, b_frames):
    path = encoded(tmp_path / "a.ts", f"{H264} -bf {b_frames} -b_strategy 0 -crf 5")
    sound, content, shots = {shot.seconds: shot.pixels for shot in Clip(path)}, path.read_bytes(), []
    middle = next(at for at in range(188 * 150, len(content), 188) if content[at : at + 3] == b"G\1\0")  # It is video.
    path.write_bytes(content[:middle] + content[middle + 188 * lost :])
    with pytest.raises(ImageError, match="rest on damaged data"):
        shots.extend(Clip(path))
    changed, marked = (
        [s.number for s in shots if (s.pixels != sound[s.seconds]).any()],
        [s.number for s in shots if s.damaged],
    )
    assert changed and set(changed) <= set(marked) and len(marked) <= 20
    with pytest.raises(ImageError, match="rests on damaged data"):
        ClipFrame(path, marked[-1]).read()


@needs_ffmpeg
def test_b_frames_that_rest_on_a_later_damaged_frame_are_marked(tmp_path):
    path = encoded(tmp_path / "a.mp4", f"{H264} -bf 3 -b_strategy 0 -crf 5")
    sound, content, shots = [shot.pixels for shot in Clip(path)], bytearray(path.read_bytes()), []
    with av.open(path) as container:
        predicted = list(container.demux())[11]  # It follows a key frame in the file, and is shown 4 frames later.
        middle = predicted.pos + predicted.size // 2
    content[middle : middle + 300] = bytes(300)
    path.write_bytes(content)
    with pytest.raises(ImageError, match="damaged from frame 11,"):
        shots.extend(Clip(path))
    changed = [shot for shot in shots if (shot.pixels != sound[shot.number]).any()]
    assert changed[0].number < 14 and all(shot.damaged for shot in changed)


@needs_ffmpeg
@pytest.mark.parametrize("share", [0.5, 0.63, 0.81])
@pytest.mark.parametrize("name", ["a.mjpeg", "a.mpjpeg", "a.y4m", "a.ogv", "a.gif"])
def test_a_cut_clip_that_states_no_length_is_reported_and_gives_no_wrong_frame(tmp_path, name, share):
    path = encoded(tmp_path / name, "-f mpjpeg" * name.endswith(".mpjpeg"))
    sound, content, shots = [shot.pixels for shot in Clip(path)], path.read_bytes(), []
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ImageError, match=r"cut off|damaged"):
        shots.extend(Clip(path))
    assert len(shots) > 20 and all(shot.damaged or np.array_equal(shot.pixels, sound[shot.number]) for shot in shots)


@needs_ffmpeg
def test_a_gap_and_a_cut_m2ts_are_reported(tmp_path, caplog):
    assert len(list(Clip(encoded(tmp_path / "a.mkv", f"{H264} -vf select=lt(n\\,30)+gt(n\\,35) -vsync vfr")))) == 54
    assert "has no frames from 0.97 to 1.20 seconds" in caplog.text
    path = encoded(tmp_path / "a.m2ts", H264)
    path.write_bytes(path.read_bytes()[:20_001])
    with pytest.raises(ImageError, match="cut off"):
        list(Clip(path))


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ts", "-x264-params open-gop=1"),
        ("a.h264", ""),
        ("a.avi", ""),
        ("a.mp4", ""),
        ("palette.avi", "-c:v rawvideo -pix_fmt pal8"),
    ],
)
def test_reading_backwards_decodes_only_from_the_nearest_key_frame(tmp_path, monkeypatch, name, options):
    monkeypatch.setattr(frames, "_MIN_SEEK_FRAMES", 0)
    path, steps, advance = encoded(tmp_path / name, f"{H264} {options}"), [], Clip.advance
    expected = [shot.pixels for shot in Clip(path)]
    useful_frames(path)
    monkeypatch.setattr(clips.Clip, "advance", lambda self: steps.append(1) or advance(self))
    assert all(np.array_equal(ClipFrame(path, number).read(), expected[number]) for number in range(59, 0, -3))
    assert len(steps) < 20 * 10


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
    assert len(useful_frames(path)) == sum(not shot.damaged for shot in shots) >= len(shots) - 1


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


@pytest.mark.parametrize("name", ["photos.parquet", "photos.bin", "photos"])
def test_a_file_that_only_holds_jpegs_is_no_clip(name, tmp_path):
    Image.new("RGB", (32, 32), "red").save(tmp_path / "photo.jpg")
    (tmp_path / name).write_bytes(b"PAR1" + (b"\x15\0\0\0" + (tmp_path / "photo.jpg").read_bytes()) * 8 + b"PAR1")
    assert not is_clip(tmp_path / name)


def without_packets(source, lost):
    with av.open(source) as whole, av.open(target := source.with_stem("lost"), "w") as part:
        stream = part.add_stream_from_template(whole.streams.video[0])
        for number, packet in enumerate(whole.demux(video=0)):
            if packet.size and number not in lost:
                packet.stream = stream
                part.mux(packet)
    return target


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", f"{H264} -bf 0"),
        ("a.mkv", f"{H264} -bf 3 -x264-params open-gop=1:cqm=jvt"),
        ("a.ts", f"{H264} -bf 2 -x264-params interlaced=1:slices=2"),
        ("a.mov", f"{H264} -pix_fmt yuv444p -x264-params cqm4iy={','.join(map(str, range(9, 25)))}"),
        ("a.flv", f"{H264} -profile:v baseline"),
        ("h265.mp4", "-c:v libx265 -pix_fmt yuv420p -x265-params keyint=20:log-level=none:pools=1"),
    ],
)
def test_every_frame_that_a_lost_frame_changed_is_marked_and_the_whole_clip_is_sound(tmp_path, name, options):
    whole = encoded(tmp_path / name, f"{options} -g 20")
    sound = {frame.pixels.tobytes() for frame in Clip(whole)}
    for lost in ({1}, {5}, {20}, {25, 26, 27}, {20, 21, 22}):
        read, is_reported = [], True
        with suppress(ImageError):
            read += Clip(without_packets(whole, lost))
            is_reported = False
        # After a lost key frame, FFmpeg may take H.264's next frames for late ones, and drop them.
        assert len(read) == 60 - len(lost) or (is_reported and 20 in lost)
        assert not read[-1].damaged
        assert all(frame.damaged or frame.pixels.tobytes() in sound for frame in read)


@needs_ffmpeg
@pytest.mark.parametrize("dropped", [4, 30])
def test_a_frame_that_was_dropped_before_encoding_is_a_gap_and_no_damage(tmp_path, caplog, dropped):
    clip = encoded(tmp_path / "a.mkv", f"{H264} -vf select=not(eq(n\\,{dropped})) -fps_mode vfr")
    assert [frame.damaged for frame in Clip(clip)] == [False] * 59
    assert f"no frames from {(dropped - 1) / 30:.2f} to {(dropped + 1) / 30:.2f} seconds" in caplog.text


@needs_ffmpeg
def test_a_second_video_is_named_and_an_avi_from_a_pipe_is_sound(tmp_path, caplog):
    assert len([*Clip(encoded(tmp_path / "a.avi", "-c:v mjpeg -seekable 0"))]) == 60 and not caplog.text
    assert len([*Clip(encoded(tmp_path / "two.mkv", f"-map 0 -map 0 {H264}"))]) == 60
    assert "holds more than one video" in caplog.text


@needs_ffmpeg
@pytest.mark.parametrize("kind", ["gray16be", "rgb48be"])
def test_an_animation_of_16_bits_keeps_its_depth(tmp_path, kind):
    clip = encoded(tmp_path / "a.apng", f"-pix_fmt {kind}", "color=gray:s=16x16:r=5:d=1")
    assert all(frame.pixels.dtype == np.uint16 and 32_000 < frame.pixels.min() < 33_500 for frame in Clip(clip))


@pytest.mark.parametrize("padding", [b"", b"\r\n", bytes(37)])
def test_predict_gives_a_row_for_each_jpeg_of_a_dump(tmp_path, capsys, padding):
    (tmp_path / "camera.dump").write_bytes((picture("red", format="JPEG") + padding) * 30)
    main(["predict", str(write_model(tmp_path / "m.onnx")), str(tmp_path / "camera.dump"), "--json"])
    assert len(capsys.readouterr().out.splitlines()) == 30


def test_an_mjpeg_clip_is_not_taken_for_its_first_frame(tmp_path):
    (tmp_path / "a.mjpeg").write_bytes(picture("red", format="JPEG") * 3)
    with pytest.raises(ImageError, match="this is a clip"):
        Classifier(write_model(tmp_path / "m.onnx"), "cpu").predict(tmp_path / "a.mjpeg")


@needs_ffmpeg
def test_a_clip_whose_encoder_settings_change_is_sound(tmp_path):
    first = encoded(tmp_path / "a.flv", H264).read_bytes()
    second = encoded(tmp_path / "b.flv", f"{H264} -g 50 -preset veryslow -output_ts_offset 2").read_bytes()
    (tmp_path / "both.flv").write_bytes(first + second[13:])
    assert [frame.damaged for frame in Clip(tmp_path / "both.flv")] == [False] * 120
