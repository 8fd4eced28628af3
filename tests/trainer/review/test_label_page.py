"""The page of `kcnn label` in a real browser: it never saves a label that the user did not mean."""

import threading
from contextlib import ExitStack

import pytest
from selenium.webdriver import ActionChains, Keys

from kcnn.trainer.review.labelling import server
from tests.trainer.review.labelling import TOKEN, give, opened, saved, serving, truth
from tests.trainer.review.pages import assert_sound, texts
from tests.trainer.review.spots import ODD, each_class, write_spots

CLASSES = ["red", "green", ODD]
WAIT = """const broken = (image) => image.alt.endsWith("loaded.");
const [done, ready] = [arguments[0], () => %s];
(function poll() { ready() ? done() : setTimeout(poll, 2); })();"""


class Page:
    """Its clock stands still unless the user `look`s, so that a slow machine makes no quick key a slow one."""

    def __init__(self, browser, selector, url):
        self.browser, self.selector, self.url = browser, selector, url

    def load(self):
        self.browser.get(self.url)
        self.wait("!busy")
        self.browser.execute_script("""window.clock = performance.now();
            performance.now = () => clock;
            Object.defineProperty(Event.prototype, "timeStamp", { get: () => clock });""")

    def wait(self, condition):
        self.browser.execute_async_script(WAIT % condition)

    def shows(self):
        self.wait(
            "!busy && shown.cards.every(({ image }) => inView.has(image) && (loaded.has(image) || broken(image)))"
        )

    def look(self):
        self.shows()
        self.browser.execute_script("window.clock = Math.max(clock, document.timeline.currentTime) + 60000")
        return self.browser.execute_script("return shown.cards.map(({ name }) => name.split('/').pop())")

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()
        self.wait("!busy || $('dialog').open")

    def find(self, selector, text=""):
        script = "return [...document.querySelectorAll(arguments[0])].find((e) => e.innerText.includes(arguments[1]))"
        return self.browser.execute_script(script, selector, text)

    def click(self, selector, text=""):
        self.find(selector, text).click()
        self.wait("!busy || $('dialog').open")

    def answer(self, text):
        self.browser.execute_script("clock += 1000")
        self.click("#dialog button", text)

    def text(self, selector):
        return texts(self.browser, selector)[0]


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    return write_spots(tmp_path_factory.mktemp("label"), each_class(16, "pile"), 0) / "pile"


@pytest.fixture
def start(pile, tmp_path, offline_browser):
    """The page, with one label in each of three classes."""
    with ExitStack() as stack:

        def run(classes=CLASSES):
            selector, command = opened(pile, classes, out=tmp_path / "labels.csv")
            for row in (0, 16, 32):
                give(selector, row, truth(selector.labels.examples[row].name))
            page = Page(offline_browser, selector, str(stack.enter_context(serving(selector, command)).base_url))
            before = saved(selector)
            page.new = lambda: {name: label for name, label in saved(selector).items() if before.get(name) != label}
            page.load()
            return page

        offline_browser.set_script_timeout(60)
        yield run


def test_a_second_click_or_key_labels_no_unseen_image(start):
    page = start()
    (first,) = page.look()
    page.press("1", "2")
    page.shows()
    page.press("2")
    assert page.new() == {first: "red"} and "too soon" in page.text("#error")
    assert page.text("#saved") == f"Saved {first} as red."

    (second,) = page.look()
    page.find("#classes button", "green").location_once_scrolled_into_view  # noqa: B018
    box = page.browser.execute_script(
        "return arguments[0].getBoundingClientRect()", page.find("#classes button", "green")
    )
    for count in (1, 2):  # However long the second click of a double click takes.
        for kind in ("mousePressed", "mouseReleased"):
            click = {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "button": "left", "clickCount": count}
            page.browser.execute_cdp_cmd("Input.dispatchMouseEvent", click)
        (third,) = page.look()
    for held in (False, True, True):
        enter = {"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13, "autoRepeat": held}
        page.browser.execute_cdp_cmd("Input.dispatchKeyEvent", enter)
        page.look()
    assert page.new().keys() == {first, second, third} and page.new()[second] == "green"
    assert_sound(page.browser, page.url.removesuffix(f"{TOKEN}/"))


def test_an_image_that_is_loading_or_off_the_screen_is_not_labelled(start, monkeypatch):
    page, preview, release = start(), server.preview, threading.Event()
    page.look()
    monkeypatch.setattr(server, "preview", lambda *arguments: (release.wait(60), preview(*arguments))[1])
    page.press(Keys.RIGHT)
    page.browser.execute_script("clock += 60000")
    page.press("1")
    release.set()
    assert "has not loaded" in page.text("#error")
    page.look()
    page.browser.execute_script("document.body.style.marginBottom = '200vh'; scrollTo(0, innerHeight)")
    page.wait("inView.get(shown.cards[0].image) === Infinity")
    page.press("1")
    assert "off the screen" in page.text("#error") and not page.new()


def test_typing_fires_no_shortcut_and_makes_no_class_unasked(start):
    page = start()
    (first,) = page.look()
    page.press("gre", Keys.ENTER, Keys.ENTER)
    assert not page.new() and texts(page.browser, "#dialog button")[:2] == ["Save as green", "Make the class “gre”"]
    page.answer("Save as green")
    (second,) = page.look()
    page.press("<i>kun 1", Keys.ENTER)
    page.answer("Cancel")
    assert page.new() == {first: "green"} and page.selector.labels.classes == CLASSES
    page.click("#typed button")
    page.answer("Make the class")
    (third,) = page.look()
    page.press("RED", Keys.ENTER)
    assert page.new() == {first: "green", second: "<i>kun 1", third: "red"}
    page.look()
    assert_sound(page.browser, page.url.removesuffix(f"{TOKEN}/"))


def test_enter_keeps_a_saved_label_and_a_digit_keeps_its_class(start):
    page, names = start([*CLASSES, *(f"class {k}" for k in range(99))]), []
    for _ in range(2):
        names += page.look()
        page.press("5")
    page.look()
    page.press(Keys.LEFT)
    assert page.look() == names[1:] and page.text("#question") == "Saved as class 1."
    page.press(Keys.ENTER)
    assert page.look() != names[1:] and page.new() == dict.fromkeys(names, "class 1")
    assert len(texts(page.browser, "#classes button")) == 102
    assert_sound(page.browser, page.url.removesuffix(f"{TOKEN}/"))


def test_a_stale_tab_overwrites_nothing_and_undoes_only_its_own(start):
    page = start()
    browser, (name,), one = page.browser, page.look(), page.browser.current_window_handle
    browser.switch_to.new_window("tab")
    try:
        page.load()
        assert page.look() == [name]
        page.press("1")
        page.load()
        (other,) = page.look()
        page.press("1")
        page.look()
        page.click("#undo")
        assert page.look() == [other] and page.new() == {name: "red"}
    finally:
        browser.close()
        browser.switch_to.window(one)
    page.look()
    page.press("2")
    assert "has changed an image to red" in page.text("#error") and not page.find("#undo").is_enabled()
    assert page.look() == [name] and page.new() == {name: "red"}
    page.press("2")
    give(page.selector, [each.source.name for each in page.selector.labels.examples].index(name), ODD)
    page.look()
    page.click("#undo")
    assert "changed since" in page.text("#error") and page.new() == {name: ODD}


def test_a_grid_saves_what_was_not_dropped_and_classes_merge(start):
    page = start()
    page.browser.execute_script("$('stage').style.minHeight = '20rem'")  # Two rows, on the phone's screen.
    page.click("nav button", "By guess")
    dropped, *rest = page.look()
    page.click("figure > button")
    page.click("figure .zoom")
    page.wait("$('zoom').firstChild.naturalWidth === 32")
    page.press("2", Keys.ESCAPE)
    page.wait("!$('zoom').open")  # An Enter that follows Escape at once is sometimes lost.
    page.press(Keys.ENTER)
    assert page.new() == dict.fromkeys(rest, "red") and page.text("#saved") == f"Saved {len(rest)} images as red."
    assert len(page.look()) == 1 and "picked at random" in page.text("#caption")
    page.click("#undo")
    assert not page.new() and dropped not in page.look()

    page.click("figure .like")
    alike = page.look()
    page.press("2")
    assert page.new() == dict.fromkeys(alike, "green")
    page.click("nav button", "Labelled")
    page.click("#rename")
    page.browser.execute_script("clock += 1000")
    page.press("green", Keys.ENTER)
    page.wait("$('dialog').textContent.startsWith('Merge')")
    page.answer("Merge")
    assert "red" not in saved(page.selector).values() and texts(page.browser, "#classes kbd") == ["2", "3"]
    page.click("#undo")
    assert page.new() == dict.fromkeys(alike, "green") and page.selector.labels.classes == CLASSES
