import base64
import json
import queue
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import traceback
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

from kcnn import Classifier, ImageError, KcnnError
from kcnn.cli import main
from kcnn.text import without_secrets
from kcnn.video import freezing, live, streams
from kcnn.video.addresses import display_name, live_source
from kcnn.video.clips import Clip
from kcnn.video.freezing import FreezeWatch
from tests.clips import H264, encoded, needs_ffmpeg
from tests.models import write_model

PASSWORD = "s3cr#t@pw"


@pytest.mark.parametrize(
    ("typed", "opened", "name"),
    [
        ("rtsp://me:s3cr@cam:554/a?channel=1", None, "rtsp://cam:554/a"),
        ("RTSP:/me:s3/c?r#@[::1]/a", "rtsp://me:s3%2Fc%3Fr%23@[::1]/a", "rtsp://[::1]/a"),
        ("rtsp://me:123#s3@cam/a", "rtsp://me:123%23s3@cam/a", "rtsp://cam/a"),
        ("rtsp://me:s@3/c@cam/a", "rtsp://me:s%403%2Fc@cam/a", "rtsp://cam/a"),
        ("rtsp://me:s3 c@r@cam", None, "rtsp://cam"),
        ("http://cam/video?loginuse=me&loginpas=s3 cr", None, "http://cam/video"),
        ("http://cam/video?pw=s3@cr", None, "http://***"),
        ("rtsp://cam/user=me_password=s3cr_channel=1", None, "rtsp://cam/user=me_password=***"),
        ("/dev/video2", 2, "2"),
        ("/dev/v4l/by-id/usb-Acme_Cam-video-index0", None, "/dev/v4l/by-id/usb-Acme_Cam-video-index0"),
    ],
)
def test_an_address_is_shown_without_its_password(typed, opened, name):
    assert live_source(typed) == (opened or typed) and display_name(live_source(typed)) == name


BLINKING = "drawbox=w=20:h=20:c=white:t=fill:enable='lt(mod(t,4),2)'"
SECRETIVE = [
    "rtsp://me:s3cr@127.0.0.1/a",
    "rstp://me:x@s3cr@127.0.0.1/a",
    "ftp://127.0.0.1/a?pw=x s3cr",
    "me:s3cr@127.0.0.1/a",
    "127.0.0.1/a?user=me&pwd=s3cr",
    "http//127.0.0.1/a?pw=s3cr",
]


@pytest.mark.parametrize("address", SECRETIVE)
@pytest.mark.parametrize(
    "command", ["predict m @ @", "predict @ a.png", "eval @ a", "predict m a --top @", "bench m @"]
)
def test_an_address_in_the_wrong_place_does_not_show_its_password(command, address, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "m")
    with pytest.raises(SystemExit):
        main([address if word == "@" else word for word in command.split()])
    message = capsys.readouterr().err
    assert "127.0.0.1/a" in message and "s3cr" not in message


@pytest.mark.parametrize("address", SECRETIVE)
def test_an_address_that_is_given_as_an_image_does_not_show_its_password(address, tmp_path):
    with pytest.raises(ImageError) as error:
        Classifier(write_model(tmp_path / "m.onnx"), "cpu").predict([address])
    assert "s3cr" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("address", [*SECRETIVE, "me:s3cr@127.0.0.1", "rtsp://me:s3cr127.0.0.1:9/a"])
def test_an_address_that_is_given_as_a_model_does_not_show_its_password(address):
    with pytest.raises(KcnnError) as error:
        Classifier(address, "cpu")
    assert "s3cr" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("text", ["http://127.0.0.1:8000.", "rtsp://cam:554/a", "at http://cam:80, or", "a/b.jpg?w=1"])
def test_what_holds_no_secret_is_shown_whole(text):
    assert without_secrets(text) == text


@needs_ffmpeg
@pytest.mark.parametrize("options", ["-b:v 300k -g 50", "-crf 23 -g 25"])
@pytest.mark.parametrize(("change", "frozen"), [("null", True), ("noise=alls=12:allf=t", False), (BLINKING, False)])
def test_a_repeated_picture_is_frozen_although_key_frames_change_some_bits(tmp_path, options, change, frozen):
    source = "mandelbrot=s=160x120:r=25,trim=end_frame=1,loop=224:1,setpts=N/25/TB"
    clip = encoded(tmp_path / "a.mkv", f"-vf {change} {H264} -tune zerolatency {options}", source)
    watch = FreezeWatch("The camera")
    assert max(watch.is_frozen(frame.pixels, frame.seconds) for frame in Clip(clip)) == frozen


RED, BLUE = (200, 0, 0), (0, 0, 200)


@pytest.fixture
def camera(monkeypatch):
    """Stands in for OpenCV's camera 3, which has two sizes. It gives a frame for each colour that is put in the queue
    `colours`, and is unplugged by None."""

    class Capture:
        colours, opened_on, holding = queue.Queue(), [], False

        def __init__(self, number):
            self.number, self.width = number, 8
            self.opened_on.append(threading.current_thread())

        def isOpened(self):
            return self.number == 3

        def set(self, name, value):
            self.width = 16 if (name, value) == (cv2.CAP_PROP_FRAME_WIDTH, 16) else self.width

        def read(self):
            self.release()
            colour, self.holding = self.colours.get(timeout=60), True
            return (False, None) if colour is None else (True, np.full((8, self.width, 3), colour[::-1], np.uint8))

        def release(self):
            if self.holding:
                self.holding = False
                self.colours.task_done()

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(live, "RETRY_SECONDS", (0.001, 0.001))
    return Capture


def test_a_camera_gives_its_newest_frame_and_counts_those_dropped(tmp_path, camera, monkeypatch, caplog):
    monkeypatch.setattr(freezing, "FROZEN_SECONDS", 0.01)
    classifier = Classifier(write_model(tmp_path / "model.onnx"), "cpu")
    with pytest.raises(KcnnError, match="Camera 2 gives no frames"):
        next(classifier.stream(2))
    stream = classifier.stream("3")

    def after(*frames):
        for frame in frames:
            camera.colours.put(frame)
        if len(frames) > 1:
            camera.colours.join()
        row = next(stream)
        return row["label"], row["frame"], row["dropped"], row["frozen"]

    assert after(RED) == ("red", 0, 0, False) and camera.opened_on[-1] is threading.current_thread()
    assert after(RED, RED, RED, BLUE) == ("blue", 4, 3, False)
    assert after(None, None, BLUE, RED) == ("red", 6, 4, False)
    time.sleep(0.02)
    assert after(RED) == ("red", 7, 4, True) and after(BLUE) == ("blue", 8, 4, False)
    threading.Timer(0.1, camera.colours.put, [RED]).start()
    stream.close()
    assert all(words in caplog.text for words in ("lost after frame 4", "Camera 3 is back", "the same picture"))


def test_a_camera_is_refused_if_it_lacks_the_size_that_was_asked_for(tmp_path, camera):
    classifier = Classifier(write_model(tmp_path / "model.onnx"), "cpu")
    camera.colours.put(RED)
    with pytest.raises(KcnnError, match="gives 8x8 when it is asked for 32x8"):
        next(classifier.stream(3, camera_size="32x8"))
    camera.colours.put(RED)
    with closing(classifier.stream(3, camera_size="16x8")) as stream:
        assert next(stream)["label"] == "red"
        threading.Timer(0.1, camera.colours.put, [RED]).start()


@contextmanager
def stalling_camera(content, tls=None):
    """Yields the address of a server on loopback that sends `content` to each client, and then stays silent."""
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + content)
            done.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/line"
        finally:
            done.set()
            server.shutdown()


@pytest.fixture(scope="module")
def red_stream(tmp_path_factory):
    return encoded(tmp_path_factory.mktemp("stream") / "a.ts", H264, "color=red:s=64x48:d=8").read_bytes()


@needs_ffmpeg
def test_a_stalled_stream_gives_no_late_frames_and_its_event_is_printed(tmp_path, red_stream, monkeypatch, caplog):
    monkeypatch.setattr(streams, "READ_SECONDS", 0.3)
    monkeypatch.setattr(live, "PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(live, "RETRY_SECONDS", (60, 60))
    rows = []

    def show(row, **options):
        rows.append(row)
        while "Reconnecting" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
        raise KeyboardInterrupt

    monkeypatch.setattr("kcnn.cli.predict.print", show, raising=False)
    with stalling_camera(red_stream) as address, pytest.raises((SystemExit, KeyboardInterrupt)):
        deadline = time.monotonic() + 30
        main(["predict", str(write_model(tmp_path / "m.onnx")), address, "--events", "--device", "cpu"])
    assert len(rows) == 1 and "\tred\t" in rows[0] and "\tdropped=" in rows[0] and "Reconnecting" in caplog.text


@needs_ffmpeg
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_self_signed_certificate_is_named_as_the_cause_and_can_be_trusted(tmp_path, red_stream):
    key, certificate = tmp_path / "key.pem", tmp_path / "camera.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=camera-00408c"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    classifier = Classifier(write_model(tmp_path / "model.onnx"), "cpu")
    with stalling_camera(red_stream, tls) as address:
        with pytest.raises(KcnnError, match=r"not trusted \(self.signed certificate\).*--certificate"):
            next(classifier.stream(address))
        with pytest.raises(KcnnError, match="no certificate in PEM form"):
            classifier.stream(address, certificate=key)
        with closing(classifier.stream(address, certificate=certificate)) as stream:
            assert next(stream)["label"] == "red"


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
    printed = []

    def read_until(label):
        deadline = time.monotonic() + 120
        while not printed or f'"label": "{label}"' not in printed[-1].partition('"top"')[0]:
            printed.append(client.stdout.readline())
            assert printed[-1] and time.monotonic() < deadline

    with ExitStack() as stack:
        with rtsp_camera(tmp_path, port, "red"):
            pipes = {"stdout": subprocess.PIPE, "stderr": stack.enter_context((tmp_path / "log").open("w"))}
            client = stack.enter_context(running(*command, **pipes))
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

    with pytest.raises(KcnnError, match=f"^{name} gives no frames.*401.*password"), rtsp_camera(tmp_path, port, "red"):
        next(Classifier(model, "cpu").stream(address.replace("s3cr", "wrong")))
