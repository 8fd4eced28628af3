"""The pages at `/` and `/docs`, in headless Chromium."""

import socket
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import uvicorn
from PIL import Image
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from benchmarks.load.tools import HOST
from kcnn import Classifier
from kcnn.export import export
from kcnn.rejecting import Reject
from kcnn.serve import create_app
from kcnn.trainer import train
from tests.browser import chromium
from tests.core.images.samples import encode
from tests.models import colour_scores, picture, write_model
from tests.parts import QUICK, plate, plates
from tests.serve.clients import until

HAND_OVER = """
const [kind, name, bytes] = arguments, data = new DataTransfer();
data.items.add(new File([new Uint8Array(bytes)], name));
const options = { dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true };
document.body.dispatchEvent(kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
"""
CUT_SHORT_THE_NEXT_UPLOAD = """
const [timeout, send] = [AbortSignal.timeout, fetch], waits = new Map();
AbortSignal.timeout = (wait) => {
  const controller = new AbortController();
  waits.set(controller.signal, controller);
  return controller.signal;
};
window.fetch = (path, options) => {
  if (options.body) {
    [AbortSignal.timeout, window.fetch] = [timeout, send];
    setTimeout(() => waits.get(options.signal).abort(), 50);
  }
  return send(path, options);
};
"""
BROKEN_WORDS = """
const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), broken = [];
for (let node; (node = walker.nextNode());) {
  for (const word of node.parentElement.closest("h2, .label") ? node.data.matchAll(/[A-Z]?[a-z]+/g) : []) {
    const range = new Range();
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    if (range.getClientRects().length > 1) broken.push(word[0]);
  }
}
return broken;
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its camera shows red for half a second, then blue, over and over."""
    clip = tmp_path_factory.mktemp("camera") / "camera.y4m"
    frames = [
        b"FRAME\n" + bytes([y] * 64 * 48 + [u] * 32 * 24 + [v] * 32 * 24) for y, u, v in ((81, 90, 240), (41, 240, 110))
    ]
    clip.write_bytes(b"YUV4MPEG2 W64 H48 F10:1 Ip A1:1 C420\n" + frames[0] * 5 + frames[1] * 5)
    camera = ("--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={clip}")
    with chromium(tmp_path_factory.mktemp("chromium"), *camera) as browser:
        yield browser


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)", selector
    )


def drop(browser, *paths):
    """As from a file manager, which unlike a script can hand over a folder."""
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.execute_cdp_cmd("Input.dispatchDragEvent", {"type": kind, "x": 100, "y": 100, "data": data})


def hand_over(browser, *colours):
    for colour in colours:
        browser.execute_script(HAND_OVER, "paste", f"{colour}.png", list(picture(colour)))


@contextmanager
def running(models, port=0, **options):
    """A server in this process, which starts and stops in a moment. Gives its port."""
    server = uvicorn.Server(uvicorn.Config(create_app(models, device="cpu", **options), ws="none", log_config=None))
    with socket.create_server((HOST, port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def visit(browser, port, expected="classes"):
    browser.get(f"http://{HOST}:{port}")
    until(lambda: expected in texts(browser, "#about")[0])


def test_choosing_dropping_and_pasting(browser, server, tmp_path):
    browser.get(server.url)
    until(lambda: "3 classes" in texts(browser, "#about")[0])
    (tmp_path / "one.png").write_bytes(picture((150, 120, 0)))
    browser.find_element(By.ID, "files").send_keys(str(tmp_path / "one.png"))
    until(lambda: texts(browser, "h2") == ["red"])
    red, green, _ = colour_scores((150, 120, 0))
    widths = [bar.rect["width"] for bar in browser.find_elements(By.CLASS_NAME, "bar")]
    assert widths[1] / widths[0] == pytest.approx(green / red, abs=0.01)
    assert texts(browser, ".score")[0] == f"{red:.1%}"
    assert "ms in the server" in texts(browser, ".note")[0]

    Select(browser.find_element(By.ID, "model")).select_by_value("farben")
    browser.execute_script(HAND_OVER, "drop", "<i>two</i>.png", list(picture("blue")))
    browser.execute_script(HAND_OVER, "paste", "three.png", list(picture("grey")))
    browser.execute_script(HAND_OVER, "drop", "four.png", [0] * 30)
    until(lambda: "…" not in texts(browser, "h2"))
    error, *labels = texts(browser, "h2")
    assert "not an image" in error
    assert labels == ["rot", "<b>blau</b>", "red"]
    assert texts(browser, ".flags")[1].startswith("Uncertain: the best score is under this model's threshold of")
    assert texts(browser, ".note")[2].startswith("<i>two</i>.png")
    assert not texts(browser, "b, i")
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert fetched and all(url.startswith(server.url) for url in fetched)


def test_the_page_asks_for_the_key_and_stays_under_its_root_path(browser, proxied):
    browser.get(f"{proxied.url}/vision")
    until(lambda: "needs an API key" in texts(browser, "#about")[0])
    browser.find_element(By.ID, "key").send_keys("s3cret\t")
    until(lambda: "3 classes" in texts(browser, "#about")[0])
    browser.execute_script(HAND_OVER, "paste", "one.png", list(picture("blue")))
    until(lambda: texts(browser, "h2") == ["blue"])
    urls = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    urls.append(browser.find_element(By.LINK_TEXT, "API").get_property("href"))
    assert len(urls) > 1 and all(url.startswith(f"{proxied.url}/vision/") for url in urls)


def test_a_stopped_or_hung_server_is_named_and_images_can_be_tried_again(browser, model_files):
    with running(model_files) as port:
        visit(browser, port)
    hand_over(browser, "red", "blue")
    until(lambda: ["cannot be reached" in title for title in texts(browser, "h2")] == [True, True])

    with socket.create_server((HOST, port)):  # It accepts connections, and never answers.
        browser.execute_script(CUT_SHORT_THE_NEXT_UPLOAD)
        browser.find_element(By.ID, "retry-all").click()
        until(lambda: ["did not answer within 15 seconds" in title for title in texts(browser, "h2")] == [True, True])

    with running(model_files, port):
        browser.find_element(By.CSS_SELECTOR, "article button").click()
        until(lambda: texts(browser, "h2")[0] == "blue")
        assert not browser.find_element(By.ID, "retry-all").is_displayed()
        assert [button.is_displayed() for button in browser.find_elements(By.CSS_SELECTOR, "article button")] == [
            False,
            True,
        ]


def test_the_description_follows_a_swap_and_a_new_key_keeps_the_choice(browser, model_files, tmp_path):
    second = write_model(tmp_path / "second.onnx")
    with running([model_files[0], second], api_key="old") as port:
        visit(browser, port, "needs an API key")
        browser.find_element(By.ID, "key").send_keys("old\t")
        until(lambda: "colours" in texts(browser, "#about")[0])
        Select(browser.find_element(By.ID, "model")).select_by_value("second")
        write_model(tmp_path / "new", ["a", "b", "c"], side=5).replace(second)
        until(
            lambda: (
                browser.execute_script("return poll()")
                or "“second” has 3 classes, sees each image at 5 × 5" in texts(browser, "#about")[0]
            )
        )

    with running([model_files[1], second], port, api_key="new"):
        hand_over(browser, "blue")
        until(lambda: texts(browser, "h2") == ["That API key is wrong."])
        browser.find_element(By.ID, "key").send_keys("\b\b\bné\t")
        until(lambda: texts(browser, "#about") == ["That API key is wrong."])
        browser.find_element(By.ID, "key").send_keys(f"{Keys.CONTROL}a{Keys.NULL}new\t")
        until(lambda: texts(browser, "h2") == ["c"])
        assert (texts(browser, "option"), texts(browser, "option:checked")) == (["farben", "second"], ["second"])


def test_a_dropped_folder_gives_its_images_each_with_a_thumbnail(browser, server, tmp_path):
    for name in ("photos/inner", "empty"):
        (tmp_path / name).mkdir(parents=True)
    files = {
        "2.heic": ("red", "HEIF"),
        "10.tif": ("blue", "TIFF"),
        "inner/a.ppm": ("lime", "PPM"),
        ".hidden.png": ("red", "PNG"),
    }
    for name, (colour, kind) in files.items():
        (tmp_path / "photos" / name).write_bytes(encode(Image.new("RGB", (32, 32), colour), kind))
    Image.new("L", (32, 32), 90).save(tmp_path / "grey.pgm")
    (tmp_path / "photos" / "notes.txt").write_text("not an image")
    visit(browser, server.port)
    drop(browser, tmp_path / "photos", tmp_path / "empty", tmp_path / "grey.pgm")
    until(
        lambda: [image.get_property("naturalWidth") for image in browser.find_elements(By.TAG_NAME, "img")] == [192] * 4
    )
    assert texts(browser, "h2") == ["red", "blue", "green", "red"]
    names = [note.split(" · ")[0] for note in texts(browser, ".note")]
    assert names == ["photos/2.heic", "photos/10.tif", "photos/inner/a.ppm", "grey.pgm"]
    assert texts(browser, "#notice") == ["The folder empty has no images."]


def test_the_camera_is_classified_live_until_it_is_stopped(browser, tmp_path):
    def press(setting):
        permission = {"permission": {"name": "camera"}, "setting": setting, "origin": f"http://{HOST}:{port}"}
        browser.execute_cdp_cmd("Browser.setPermission", permission)
        browser.find_element(By.ID, "camera").click()

    model = write_model(tmp_path / "line.onnx", reject=Reject(("blue",), 0.5))
    with running(model) as port:
        visit(browser, port)
        press("denied")
        until(lambda: "not allowed" in texts(browser, "#notice")[0])
        press("granted")
        for answer in (["✓ Passed", "red"], ["✕ Rejected: blue", "blue"], ["✓ Passed", "red"]):
            until(lambda answer=answer: texts(browser, "#live .verdict, #live h2") == answer)
        until(lambda: len(texts(browser, ".score")) == 3)
        assert texts(browser, "#live .note")[0].startswith("Camera, 64 × 48")
    until(lambda: "cannot be reached" in texts(browser, "#live h2")[0])
    assert not texts(browser, ".score")
    with running(model, port):
        until(lambda: texts(browser, "#live.rejected h2") == ["blue"])
        browser.execute_script("window.track = camera.getTracks()[0]")
        press("granted")
        assert browser.execute_script("return track.readyState") == "ended" and not texts(browser, "#live")


def test_on_a_phone_labels_break_only_between_words(browser, tmp_path):
    labels = ["priority_next_crossing_ahead_of_roadworks", "HerbaceousVegetationAndPermanentCrop", "Elektrokardiogramm"]
    phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        with running(write_model(tmp_path / "long.onnx", labels, threshold=0.5, further=True)) as port:
            visit(browser, port)
            hand_over(browser, "white", "lime", "blue")
            until(
                lambda: (
                    texts(browser, "h2") == [labels[2], labels[1], f"Cannot judge. The nearest class is {labels[0]}"]
                )
            )
        assert [text.split(":")[0] for text in texts(browser, ".flags p")] == ["Unfamiliar", "Uncertain"]
        assert browser.execute_script(BROKEN_WORDS) == []
        assert browser.execute_script("return document.documentElement.scrollWidth") == 320
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_api_page_needs_neither_another_site_nor_the_key(browser, proxied):
    browser.get(f"{proxied.url}/vision/docs")
    until(lambda: "/predict/batch" in [path.replace("\u200b", "") for path in texts(browser, ".opblock-summary-path")])
    assert browser.find_element(By.CLASS_NAME, "opblock").value_of_css_property("border-top-style") == "solid"
    urls = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert len(urls) == 3 and all(url.startswith(f"{proxied.url}/vision/") for url in urls)


def test_each_flag_has_a_sentence_with_its_rule_and_a_rejected_card_stands_out(browser, tmp_path):
    rule = Reject(("green", "blue"), 0.0042)
    with running(write_model(tmp_path / "line.onnx", reject=rule, further=True)) as port:
        visit(browser, port)
        hand_over(browser, "white", (150, 120, 0), "blue", (200, 0, 0))
        until(
            lambda: (
                texts(browser, "#tally")
                == ["Rejected: 3 of the 4 files below. Of those rejected, 1 could not be judged."]
            )
        )
    assert texts(browser, ".verdict") == [
        "✓ Passed",
        "✕ Rejected: blue",
        "✕ Rejected: may be green or blue",
        "✕ Rejected: cannot be judged",
    ]
    assert texts(browser, "h2") == ["red", "blue", "Most likely red", "Cannot judge. The nearest class is red"]
    bad = sum(colour_scores((150, 120, 0))[1:])
    passed, sure, doubtful, unfamiliar = texts(browser, ".flags")
    assert doubtful == f"The chance of green or blue is {bad:.1%}. The model rejects at 0.42% or more."
    assert "rejects at 0.42%" in passed and "is over 99.9%" in sure
    assert unfamiliar.startswith("Unfamiliar: ") and unfamiliar.endswith("The model rejects what it cannot judge.")
    fills = [each.value_of_css_property("background-color") for each in browser.find_elements(By.CLASS_NAME, "verdict")]
    assert fills[0] == "rgba(0, 0, 0, 0)" != fills[1]
    browser.find_element(By.ID, "hide-passed").click()
    assert [card.is_displayed() for card in browser.find_elements(By.TAG_NAME, "article")] == [False, True, True, True]


def start_camera(browser, port):
    permission = {"permission": {"name": "camera"}, "setting": "granted", "origin": f"http://{HOST}:{port}"}
    browser.execute_cdp_cmd("Browser.setPermission", permission)
    browser.find_element(By.ID, "camera").send_keys(Keys.ENTER)
    until(lambda: texts(browser, "#live h2") in (["red"], ["blue"]))


def test_a_stalled_server_leaves_no_live_label_for_over_a_second(browser, tmp_path):
    """The browser runs timers in the order in which they are due, so a slow machine cannot fail this."""
    with running(write_model(tmp_path / "line.onnx", reject=Reject(("blue",), 0.5))) as port:
        visit(browser, port)
        start_camera(browser, port)
        left = browser.execute_async_script("""const [done] = arguments, send = fetch;
            window.fetch = (path, options) => !options.body ? send(path, options) : new Promise(() => {
              setTimeout(() => done(byId("live").innerText), 900);
            });""")
        assert left.strip().startswith("Waiting for the server") and not texts(browser, ".score, .rejected, .passed")
        browser.get("about:blank")


def test_a_late_answer_is_not_shown_beside_the_moving_picture(browser, tmp_path):
    with running(write_model(tmp_path / "line.onnx")) as port:
        visit(browser, port)
        start_camera(browser, port)
        browser.execute_script("""const send = fetch;
            window.fetch = (...request) => new Promise((go) => setTimeout(go, 1200)).then(() => send(...request));""")
        until(lambda: "too long for it to be about this picture" in texts(browser, "#live h2")[0])
        assert not texts(browser, ".score")
        browser.get("about:blank")


def test_a_default_model_that_goes_is_named(browser, model_files):
    with running(model_files) as port:
        visit(browser, port)
    with running(model_files[1], port):
        browser.execute_script("return listModels()")
        assert texts(browser, "#notice") == ["The model colours is no longer served. farben answers in its place."]


def test_a_swapped_camera_starts_the_button_keeps_the_focus_and_a_phone_has_a_wide_viewfinder(browser, tmp_path):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    )
    try:
        with running(write_model(tmp_path / "line.onnx")) as port:
            visit(browser, port)
            browser.execute_script("byId('cameras').append(new Option('The old camera', 'unplugged', false, true))")
            start_camera(browser, port)
            assert browser.switch_to.active_element.text == "Stop the camera"
            assert browser.find_element(By.TAG_NAME, "video").rect["width"] >= 280
            browser.get("about:blank")
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_chosen_model_outlasts_a_reload_and_no_other_answers_in_its_place(browser, model_files):
    with running(model_files) as port:
        visit(browser, port)
        Select(browser.find_element(By.ID, "model")).select_by_value("farben")
        browser.refresh()
        until(lambda: texts(browser, "#about")[0].startswith("The model “farben” has"))
    with running(model_files[0], port):
        browser.refresh()
        until(lambda: "farben, which you chose, is no longer served" in texts(browser, "#about")[0])
        hand_over(browser, "red")
        until(lambda: texts(browser, "h2.error"))
        Select(browser.find_element(By.ID, "model")).select_by_value("colours")
        browser.find_element(By.CSS_SELECTOR, "article button").click()
        until(lambda: texts(browser, "h2") == ["red"])


@pytest.mark.parametrize("keeps", [False, True])
def test_the_page_says_whether_images_are_saved(browser, model_files, tmp_path, keeps):
    with running(model_files, keep=tmp_path if keeps else None) as port:
        visit(browser, port)
        assert ("This server saves images" in texts(browser, "body")[0]) == keeps


def test_an_empty_or_text_file_gets_no_advice_about_requests(browser, server):
    visit(browser, server.port)
    for content in (b"", b"some notes", b'{"notes": 1}'):
        browser.execute_script(HAND_OVER, "paste", "notes.png", list(content))
    until(lambda: len(texts(browser, "h2.error")) == 3)
    *others, empty = texts(browser, "h2")
    assert empty == "This file is empty." and all("not an image" in text and "JSON" not in text for text in others)


def test_the_api_page_does_not_promise_that_a_rejected_image_is_uncertain(browser, tmp_path):
    model = write_model(tmp_path / "line.onnx", reject=Reject(("blue",), 0.5))
    sure = Classifier(model, "cpu").predict(picture("blue"))
    assert sure["reject"] and not sure["uncertain"]
    with running(model) as port:
        browser.get(f"http://{HOST}:{port}/docs")
        until(lambda: "Predicted" in texts(browser, ".json-schema-2020-12__title"))
        browser.execute_script("""[...document.querySelectorAll(".json-schema-2020-12-head")]
            .find((head) => head.querySelector(".json-schema-2020-12__title").innerText === "Predicted")
            .querySelector(".json-schema-2020-12-expand-deep-button").click()""")
        until(lambda: "It is false for a sure defect" in texts(browser, ".models")[0])
        assert "The key to act on" in texts(browser, ".models")[0] and "Default" not in texts(browser, ".models")[0]


@pytest.mark.report
def test_a_defect_is_framed_where_it_lies_in_the_picture(browser, tmp_path):
    export(train(plates(24), tmp_path / "run", **QUICK), tmp_path / "parts.onnx", form="folded")
    flawed = Image.fromarray(plate(np.random.default_rng(0), "spot", (12, 50))).resize((192, 64), 0)
    left, top, right, bottom = Classifier(tmp_path / "parts.onnx").predict(flawed)["where"]
    with running([tmp_path / "parts.onnx"]) as port:
        visit(browser, port)
        browser.execute_script(HAND_OVER, "paste", "flawed.png", list(encode(flawed, "PNG")))
        until(lambda: browser.find_elements(By.CSS_SELECTOR, ".where rect"))
    frame, shown = (browser.find_element(By.CSS_SELECTOR, each).rect for each in (".where rect", ".picture img"))
    scale = shown["width"] / 192  # The wide picture is centred in a square.
    expected = shown["x"] + scale * (left + right) / 2, shown["y"] + scale * (64 + (top + bottom) / 2)
    assert (frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2) == pytest.approx(expected, abs=2)
    assert texts(browser, ".flags")[0].startswith("The defect score is") and "chance" not in texts(browser, ".flags")[0]
    assert not texts(browser, ".bar") and "pixels of the image that was sent" in texts(browser, ".flags")[0]


def test_the_cameras_frame_lies_over_the_same_place_in_the_live_picture(browser, server):
    visit(browser, server.port)
    browser.execute_script("""const ask = predict;
        predict = async (...given) => {
          const answer = await ask(...given);
          answer.reply.where = [48, 0, 64, 12];
          return answer;
        };""")
    start_camera(browser, server.port)
    frame, video = browser.execute_script("""return ["#live .where rect", "video"]
        .map((each) => document.querySelector(each).getBoundingClientRect().toJSON())""")
    browser.get("about:blank")
    scale = min(video["width"] / 64, video["height"] / 48)  # The picture of 64 x 48 is centred in its element.
    axes = ("x", "width"), ("y", "height")
    offset = [frame[start] + frame[size] / 2 - video[start] - video[size] / 2 for start, size in axes]
    assert offset == pytest.approx([scale * (56 - 32), scale * (6 - 24)], abs=2)


def test_the_camera_shows_the_picture_that_was_judged_and_the_live_one_without_an_answer(browser, tmp_path):
    """Each answer is held back until the camera shows the other colour."""
    with running(write_model(tmp_path / "line.onnx")) as port:
        visit(browser, port)
        start_camera(browser, port)
        label, shown, boxes = browser.execute_async_script("""const [done] = arguments, ask = predict;
            const [video, judged] = byId("live").querySelectorAll(".picture"), now = performance.now();
            const colour = (picture) => {
              const context = new OffscreenCanvas(1, 1).getContext("2d");
              context.drawImage(picture, 0, 0, 1, 1);
              return context.getImageData(0, 0, 1, 1).data[0] > 128 ? "red" : "blue";
            };
            performance.now = () => now;
            predict = async (...given) => {
              const answer = await ask(...given);
              while (colour(video) === answer.reply.label) await new Promise((go) => setTimeout(go, 10));
              const boxes = () => [video, judged].map((each) => each.getBoundingClientRect().toJSON());
              setTimeout(() => done([byId("live").querySelector("h2").innerText, colour(judged), boxes()]));
              predict = () => new Promise(() => {});
              return answer;
            };""")
        assert label == shown and boxes[0] == boxes[1]
        until(lambda: texts(browser, "#live .note") == ["Camera, live"])
        assert not browser.find_element(By.CSS_SELECTOR, "#live canvas").is_displayed()
        browser.get("about:blank")


def test_the_tally_counts_and_names_the_files_that_were_not_inspected(browser, tmp_path):
    with running(write_model(tmp_path / "line.onnx", reject=Reject(("blue",), 0.5))) as port:
        visit(browser, port)
        browser.execute_script(HAND_OVER, "paste", "bad.jpg", list(b"some text"))
        hand_over(browser, "red", "red")
        until(lambda: len(texts(browser, ".passed")) == 2)
        assert browser.find_element(By.ID, "tally").text == (
            "Rejected: 0 of the 3 files below. Not inspected: 1 (bad.jpg)."
        )
        assert texts(browser, ".verdict") == ["✓ Passed", "✓ Passed", "! Not inspected"]
        for selector, style in (("article", "border-color"), (".verdict", "background-color")):
            passed, _, failed = browser.find_elements(By.CSS_SELECTOR, selector)
            assert passed.value_of_css_property(style) != failed.value_of_css_property(style)
        for name in "abc":
            browser.execute_script(HAND_OVER, "paste", f"{name}.jpg", [])
        assert texts(browser, "#tally")[0].endswith("6 files below. Not inspected: 4 (c.jpg, b.jpg, a.jpg and 1 more).")


def test_the_api_page_has_working_examples_with_no_placeholder_and_explains_their_words(browser, tmp_path):
    with running(write_model(tmp_path / "line.onnx")) as port:
        browser.get(f"http://{HOST}:{port}/docs")
        until(lambda: texts(browser, ".opblock-summary-control"))
        routes = browser.find_elements(By.CSS_SELECTOR, ".opblock-summary-control")
        browser.execute_script("for (const route of arguments[0]) route.click()", routes)
        until(lambda: len(texts(browser, ".responses-table .response:first-child .example")) == len(routes))
        until(lambda: texts(browser, ".body-param__example"))
        (request,) = texts(browser, ".body-param__example")
        post = "return fetch('v2/models/line/infer', { method: 'POST', body: arguments[0] }).then((got) => got.status)"
        assert browser.execute_script(post, request) == 200
        schemas = browser.execute_script("return fetch('openapi.json').then((got) => got.json())")["components"][
            "schemas"
        ]
    examples, page = " ".join([request, *texts(browser, ".example")]), texts(browser, "body")[0]
    assert not [each for each in ('"string"', "{}", "additionalProp", ": 0,") if each in examples], examples
    assert "got a prediction, whether it passed or was rejected" in page and "counts the rejected images" in page
    assert "where is 0, 0, 0, 0 if no place reaches the threshold" in " ".join(page.split())
    assert all(f"{name}: " in page for name in ("binary_tensor_data", "classification", "model_configuration"))
    assert schemas["Predicted"]["properties"]["label"]["description"].startswith("The most likely class.")
    assert all(
        "description" in key for name in schemas.keys() - {"Reject"} for key in schemas[name]["properties"].values()
    )
