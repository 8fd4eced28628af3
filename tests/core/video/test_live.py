import base64
import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from kcnn import Classifier, KcnnError
from kcnn.cli import main
from kcnn.video import live
from kcnn.video.addresses import display_name, live_source
from tests.models import write_model

PASSWORD = "s3cr#t@pw"


@pytest.mark.parametrize(
    ("typed", "opened", "name"),
    [
        ("rtsp://me:s3cr@cam:554/a?channel=1", None, "rtsp://cam:554/a?channel=1"),
        ("RTSP:/me:s3/c?r#@[::1]/a", "rtsp://me:s3%2Fc%3Fr%23@[::1]/a", "rtsp://[::1]/a"),
        ("rtsp://me:s3 c@r@cam", None, "rtsp://cam"),
        ("http://cam/video?user=me&pwd=s3cr&x=1", None, "http://cam/video?user=me&pwd=***&x=1"),
        ("rtsp://cam/user=me_password=s3cr_channel=1", None, "rtsp://cam/user=me_password=***"),
        ("/dev/video2", 2, "2"),
    ],
)
def test_an_address_is_shown_without_its_password(typed, opened, name):
    assert live_source(typed) == (opened or typed) and display_name(live_source(typed)) == name


@pytest.mark.parametrize("command", ["predict {0} {0}", "predict {0} a.png", "eval {0} a", "predict m a --top {0}"])
def test_an_address_in_the_wrong_place_does_not_show_its_password(command, capsys):
    with pytest.raises(SystemExit):
        main(command.format("rtsp://me:s3cr@127.0.0.1/a").split())
    message = capsys.readouterr().err
    assert "127.0.0.1/a" in message and "s3cr" not in message


def test_a_camera_gives_its_newest_frame_and_counts_those_dropped(tmp_path, monkeypatch, caplog):
    colours = queue.Queue()

    class Camera:
        """Gives a frame for each colour, and is unplugged by None."""

        opened, holding = True, False

        def __init__(self, number):
            assert number == 3

        def grab(self):
            if self.holding:
                colours.task_done()
            self.colour, self.holding = colours.get(timeout=60), True
            return self.colour is not None

        def retrieve(self):
            return True, np.full((8, 8, 3), self.colour[::-1], np.uint8)

        def release(self):
            colours.task_done()

    monkeypatch.setattr(live, "Capture", Camera)
    monkeypatch.setattr(live, "RETRY_SECONDS", (0.001, 0.001))
    classifier = Classifier(write_model(tmp_path / "model.onnx"), "cpu")
    colours.put(None)
    with pytest.raises(KcnnError, match="Camera 3 gives no frames"):
        next(classifier.stream(3))
    stream = classifier.stream("3")

    def after(*frames):
        for frame in frames:
            colours.put(frame)
        if len(frames) > 1:
            colours.join()
        row = next(stream)
        return row["label"], row["frame"], row["dropped"]

    red, blue = (200, 0, 0), (0, 0, 200)
    assert after(red) == ("red", 0, 0)
    assert after(red, red, red, blue) == ("blue", 4, 3)
    assert after(None, None, blue, red) == ("red", 6, 4)
    colours.put(None)
    colours.put(None)
    stream.close()
    assert "lost after frame 4" in caplog.text and "Camera 3 is back" in caplog.text


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def rtsp_camera(folder, port, colour):
    """A real server on loopback, which asks for a password and streams one colour as H.264."""
    off = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
    users = [{"user": "any", "permissions": [{"action": "publish"}]}]
    users += [{"user": "me", "pass": PASSWORD, "permissions": [{"action": "read"}]}]
    settings = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "authInternalUsers": users}
    (folder / "server.yml").write_text(json.dumps(settings | off | {"paths": {"line": {}}}))
    source = f"-re -f lavfi -i color={colour}:s=64x48:r=50 -pix_fmt yuv420p -g 5 -tune zerolatency -rtsp_transport tcp"

    def wait_for(server, words):
        assert any(words in line for line in server.stdout)

    with running("mediamtx", folder / "server.yml", stdout=subprocess.PIPE, cwd=folder) as server:
        wait_for(server, "[RTSP]")
        with running("ffmpeg", "-v", "quiet", *source.split(), "-f", "rtsp", f"rtsp://127.0.0.1:{port}/line"):
            wait_for(server, "is publishing")
            yield


@pytest.mark.skipif(not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg")
def test_an_rtsp_stream_is_followed_through_a_restart_and_its_password_is_never_shown(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    model, name = write_model(tmp_path / "model.onnx"), f"rtsp://127.0.0.1:{port}/line"
    address = name.replace("//", f"//me:{PASSWORD}@")
    command = sys.executable, "-m", "kcnn", "predict", model, address, "--json", "--keep", tmp_path / "kept"
    verbose = os.environ | {"OPENCV_FFMPEG_DEBUG": "1", "OPENCV_FFMPEG_LOGLEVEL": "56", "OPENCV_LOG_LEVEL": "DEBUG"}
    printed = []

    def read_until(label):
        deadline = time.monotonic() + 120
        while not printed or f'"label": "{label}"' not in printed[-1].partition('"top"')[0]:
            printed.append(client.stdout.readline())
            assert printed[-1] and time.monotonic() < deadline

    with ExitStack() as stack:
        with rtsp_camera(tmp_path, port, "red"):
            pipes = {"stdout": subprocess.PIPE, "stderr": stack.enter_context((tmp_path / "log").open("w"))}
            client = stack.enter_context(running(*command, env=verbose, **pipes))
            read_until("red")
        with rtsp_camera(tmp_path, port, "blue"):
            read_until("blue")
            client.send_signal(signal.SIGTERM)
            printed += client.stdout.readlines()
    rows, messages = [json.loads(line) for line in printed], (tmp_path / "log").read_text()
    assert {row["path"] for row in rows} == {name}
    assert all(row["frame"] == given + row["dropped"] for given, row in enumerate(rows))
    assert all(words in messages for words in ("Reconnecting", "is back", "to keep up", "Kept "))
    for secret in ("s3cr", base64.b64encode(f"me:{PASSWORD}".encode()).decode()[:8]):
        assert secret not in messages + "".join(printed)

    with pytest.raises(KcnnError, match=f"^{name} gives no frames"), rtsp_camera(tmp_path, port, "red"):
        next(Classifier(model, "cpu").stream(address.replace("s3cr", "wrong")))
