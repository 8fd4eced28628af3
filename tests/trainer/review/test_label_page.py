"""The page of `kcnn label` in a real browser: it never saves a label that the user did not mean."""

import random
import threading
from contextlib import ExitStack

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from kcnn.trainer.review.labelling import labels, server
from tests.serve.clients import until
from tests.trainer.review.label_page import Page
from tests.trainer.review.labelling import TOKEN, give, opened, saved, serving, truth
from tests.trainer.review.pages import assert_sound, texts, window
from tests.trainer.review.spots import ODD, each_class, write_spots

CLASSES = ["red", "green", ODD]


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
    page.press("een", Keys.ENTER, Keys.ENTER)
    assert not page.new() and texts(page.browser, "#dialog button") == ["Make the class “een”", "Cancel"]
    page.answer("Cancel")
    page.look()
    page.press(Keys.DOWN, Keys.ENTER)
    (second,) = page.look()
    page.press("<i>kun 1", Keys.ENTER)
    page.answer("Cancel")
    assert page.new() == {first: "green"} and page.selector.labels.classes == CLASSES
    page.look()
    page.click("#accept")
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
    assert page.look() == names[1:] and page.text("#question") == "Its label is class 1."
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
    page.click("nav button", "By guess")
    dropped, *rest = page.look()
    page.click("figure > button")
    page.click("figure .zoom")
    page.wait("$('zoom').firstChild.naturalWidth === 32")
    page.press("2", Keys.ESCAPE)
    page.look()
    page.press(Keys.ENTER)
    assert page.new() == dict.fromkeys(rest, "red") and page.text("#saved") == f"Saved {len(rest)} images as red."
    assert len(page.look()) == 1 and "picked at random" in page.text("#caption")
    page.click("#undo")
    assert not page.new() and page.look() == [dropped, *rest] and page.crossed_out() == [dropped]

    page.click("figure .like")
    alike = page.look()
    page.press("2")
    assert page.new() == dict.fromkeys(alike, "green")
    page.click("nav button", "Labelled")
    page.click("#rename")
    page.browser.execute_script("clock += 1000")
    page.press("green", Keys.ENTER)
    page.wait("$('dialog').open && $('dialog').textContent.startsWith('Merge')")
    page.answer("Merge")
    assert "red" not in saved(page.selector).values() and texts(page.browser, "#classes kbd") == ["2", "3"]
    page.look()
    page.click("#undo")
    assert page.new() == dict.fromkeys(alike, "green") and page.selector.labels.classes == CLASSES


def test_undo_brings_back_the_very_grid_and_redo_the_one_after_it(start):
    page = start()
    page.click("nav button", "Clusters")
    odd, *rest = grid = page.look()
    page.click("figure > button")
    page.press("1")
    following = page.look()
    page.control("z")
    assert page.look() == grid and page.crossed_out() == [odd] and not page.new()
    page.control("y")
    assert page.look() == following and page.new() == dict.fromkeys(rest, "red")
    page.load()
    page.look()
    page.control("z")
    page.look()
    page.press("2")
    assert page.new() == dict.fromkeys(rest, "green") and not page.find("#redo").is_enabled()


def test_a_refused_grid_comes_back_with_the_other_tabs_image_crossed_out(start):
    page = start()
    page.click("nav button", "By guess")
    odd, taken, *rest = grid = page.look()
    page.click("figure > button")
    give(page.selector, [each.source.name for each in page.selector.labels.examples].index(taken), ODD)
    page.press("1")
    assert "not saved" in page.text("#error") and page.look() == grid and page.crossed_out() == [odd, taken]
    page.press("1")
    assert rest and page.new() == {taken: ODD} | dict.fromkeys(rest, "red")


@pytest.mark.parametrize("opener", ["figure .zoom", "#finish", "#rename"])
def test_a_doubled_enter_that_closes_a_dialog_saves_nothing_behind_it(start, opener):
    page = start()
    page.click("nav button", "By guess")
    grid = page.look()
    page.click(opener)
    page.browser.execute_script("clock += 60000")
    page.press(Keys.ENTER)
    page.shows()
    page.press(Keys.ENTER)
    assert not page.new() and "too soon" in page.text("#error") and page.look() == grid
    page.press(Keys.ENTER)
    assert page.new() == dict.fromkeys(grid, "red")


def test_a_doubled_ctrl_z_undoes_one_change_and_two_that_are_undone_are_both_named(start):
    page, names = start(), []
    for key in "12":
        names += page.look()
        page.press(key)
    page.look()
    page.control("z")
    page.shows()
    page.control("z")
    assert page.new() == {names[0]: "red"} and "too soon" in page.text("#error")
    page.look()
    page.control("z")
    assert page.text("#saved") == f"2 changes undone: Saved {names[0]} as red; Saved {names[1]} as green."
    assert not page.new()


def test_a_slow_save_shows_and_refuses_input_aloud_and_a_hung_one_says_so(start, monkeypatch):
    page, write, release = start(), labels.write_sheet, threading.Event()
    page.click("nav button", "By guess")
    grid = page.look()
    monkeypatch.setattr(labels, "write_sheet", lambda *arguments: (release.wait(60), write(*arguments)))
    try:
        page.keys_without_waiting("1")
        page.wait("getComputedStyle($('phase')).opacity === '1'")
        page.find("figure > button").click()
        assert not page.crossed_out() and "was not used" in page.text("#error")
        page.keys_without_waiting("2gr")
        page.wait("$('phase').textContent.includes('not known whether your last change was saved')")
    finally:
        release.set()
    page.look()
    assert page.new() == dict.fromkeys(grid, "red") and page.find("#name").get_property("value") == "gr"
    assert not page.text("#phase") and "was not used" in page.text("#error")


@pytest.mark.parametrize("during_the_save", [False, True])
def test_ctrl_z_at_once_after_a_wrong_digit_is_taken(start, monkeypatch, during_the_save):
    page, write, release = start(), labels.write_sheet, threading.Event()
    page.click("nav button", "Clusters")
    grid = page.look()
    if during_the_save:
        monkeypatch.setattr(labels, "write_sheet", lambda *arguments: (release.wait(60), write(*arguments)))
    (page.keys_without_waiting if during_the_save else page.press)("1")
    page.control("z", wait=False)
    release.set()
    page.wait("undone.length === 1")
    assert page.look() == grid and not page.new()


def test_a_reload_during_a_save_learns_of_it(start):
    page = start()
    (name,) = page.look()
    page.browser.execute_script(
        "const real = fetch; window.fetch = (...all) => real(...all).then(() => new Promise(() => {}))"
    )
    page.keys_without_waiting("1")
    until(page.new)
    page.load()
    assert page.text("#saved") == f"Saved {name} as red." and not page.text("#error")
    page.control("z")
    assert not page.new()


def test_a_rename_keeps_the_crossed_out_tiles_and_changed_keys_are_announced(start):
    page = start()
    page.click("nav button", "By guess")
    grid = page.look()
    page.click("figure > button")
    page.click("#rename")
    page.browser.execute_script("clock += 1000")
    page.press("2mm", Keys.ENTER)
    page.wait("done.length === 1")
    assert page.look() == grid and page.crossed_out() == grid[:1] and page.text("#accept").endswith("as 2mm")
    assert "digit keys have changed" in page.text("#error")
    page.press("3")
    assert "No class has the key 3" in page.text("#error") and not page.find("#name").get_property("value")


def test_a_label_whose_reply_is_lost_is_saved_once_and_can_be_undone(start):
    page = start()
    (name,) = page.look()
    page.browser.execute_script("""const real = fetch;
        window.fetch = async (path, options) => {
          const response = await real(path, options);
          if (path !== "labels") return response;
          window.fetch = real;
          throw new TypeError("Failed to fetch");
        };""")
    page.press("1")
    assert page.text("#saved") == f"Saved {name} as red." and not page.text("#error") and page.look() != [name]
    page.control("z")
    assert not page.new()


def test_an_idle_page_notices_a_hung_command_and_recovers(start, monkeypatch):
    page, release = start(), threading.Event()
    (name,) = page.look()
    monkeypatch.setattr(page.selector.labels, "refresh", lambda: release.wait(60))
    try:
        page.wait("$('phase').textContent.includes('does not answer')")
    finally:
        release.set()
    assert page.look() == [name] and not page.text("#phase")


def test_prefixes_come_first_the_arrows_move_and_an_emptied_field_gives_the_keys_back(start):
    page = start([*CLASSES, "anchor", "chair", "chandelier"])
    (first,) = page.look()
    page.press("ch")
    assert texts(page.browser, "#classes span") == ["chair", "chandelier", "anchor"]
    said = [page.text("#accept")]
    for key in (Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.UP, Keys.UP, Keys.UP):
        page.press(key)
        said.append(page.text("#accept"))
    chair, chandelier, new, anchor = "Save as chair", "Save as chandelier", "Make the class “ch”…", "Save as anchor"
    assert said == [f"Enter{text}" for text in (chair, chandelier, new, anchor, chair, anchor, new, chandelier)]
    page.press(Keys.ENTER)
    (second,) = page.look()
    page.press("x", Keys.BACKSPACE, "2")
    assert page.new() == {first: "chandelier", second: "green"}


@pytest.mark.parametrize("more", [0, 99])
def test_a_small_phone_shows_the_classes_and_a_large_image(start, more):
    page = start([*CLASSES, *(f"class {k}" for k in range(more))])
    with window(page.browser, 360, 640):
        page.load()
        page.look()
        assert page.box("figure img")["height"] >= 300
        assert page.box("#classes button")["bottom"] <= page.box("#classes")["bottom"] <= page.box("#news")["top"]
        assert page.box("#classes")["height"] >= 72 and page.box("#news")["bottom"] <= 640


def test_on_a_small_phone_both_buttons_of_a_tile_lie_within_it(start):
    page = start(CLASSES)
    with window(page.browser, 360, 640):
        page.load()
        page.look()
        page.browser.execute_script("document.querySelector('figure').style.width = '64px'")
        tile, zoom, like = (page.box(f"figure {each}") for each in ("", ".zoom", ".like"))
        assert tile["left"] <= zoom["left"] < zoom["right"] <= like["left"] < like["right"] <= tile["right"]
        assert page.browser.execute_script(
            "return [...document.querySelectorAll('figure .like')].every((e) => e.scrollWidth <= e.clientWidth)"
        )


@pytest.mark.parametrize("view", ["Clusters", "By guess"])
def test_back_undoes_a_skip_in_a_grid_and_never_leaves_the_view(start, view):
    page = start()
    page.look()
    page.press("1")
    page.look()
    page.control("z")
    page.click("nav button", view)
    first = page.look()
    assert not page.find("#back").is_enabled()
    page.click("figure > button")
    page.press(Keys.RIGHT)
    second = page.look()
    page.press(Keys.LEFT)
    assert page.look() == first != second and page.crossed_out() == first[:1]
    page.press(Keys.RIGHT)
    assert page.look() == second and not page.new()


def test_back_and_skip_walk_through_single_images_and_a_skipped_one_stays_skipped(start):
    page, names = start(), []
    for key in (Keys.RIGHT, "1", Keys.LEFT, Keys.LEFT, Keys.RIGHT, Keys.RIGHT, "1"):
        names += page.look()
        page.press(key)
    skipped, labelled, last = names[:3]
    assert names[3:] == [labelled, skipped, labelled, last] and page.look()[0] not in names


def test_the_labelled_view_has_pages_and_stops_on_the_last(start):
    page = start()
    for row in range(1, 9):
        give(page.selector, row, "red")
    page.click("nav button", "Labelled")
    pages = [page.look()]
    while page.find("#skip", "Next page").is_enabled():
        page.click("#skip")
        pages.append(page.look())
    page.press(Keys.RIGHT)
    assert page.look() == pages[-1] and len(pages) > 1 and len({name for each in pages for name in each}) == 9
    page.press(Keys.LEFT)
    assert page.look() == pages[-2]
    page.click("figure > button")
    page.press(Keys.LEFT)
    page.press(Keys.RIGHT)
    assert page.look() == pages[-1]


def test_any_class_can_be_renamed_from_the_opening_view_and_zoom_names_the_file(start):
    page = start()
    (name,) = page.look()
    page.click("#rename")
    Select(page.find("#dialog select")).select_by_visible_text("green")
    page.find("#dialog input").send_keys("ish")
    page.answer("Rename")
    page.wait("done.length === 1")
    assert page.look() == [name] and page.selector.labels.classes == ["red", "greenish", ODD]
    page.click("figure .zoom")
    assert page.find("#zoom p").text == f"pile/{name}"


def test_the_status_gives_only_the_progress(start):
    page = start()
    page.look()
    page.press("1")
    assert page.text("#status") == "4 of 48 images labelled."


@pytest.mark.parametrize("seed", [0, 1])
def test_after_any_walk_back_shows_the_image_just_saved_and_no_image_twice(start, seed):
    page, moves = start(), [Keys.RIGHT, Keys.LEFT, "save", "undo"]
    walk = [moves[k] for k in (0, 0, 1, 1, 2, 0, 2, 3, 0)] + random.Random(seed).choices(moves, k=12)
    for move in walk:
        (name,) = page.look()
        if move == "save":
            page.press("2" if page.new().get(name) == "red" else "1")
            page.look()
            page.press(Keys.LEFT)
            assert page.look() == [name] and page.text("#saved").startswith(f"Saved {name} as")
            page.press(Keys.RIGHT)
        elif move == "undo":
            page.control("z")
        else:
            page.press(move)
    names = page.look()
    while page.find("#back").is_enabled():
        page.press(Keys.LEFT)
        names += page.look()
    assert len(set(names)) == len(names) > 1


@pytest.mark.parametrize(("view", "other"), [("By guess", "Clusters"), ("Clusters", "By guess")])
def test_a_cross_outlasts_a_visit_to_another_view_and_back_leaves_more_like_this(start, view, other):
    page = start()
    page.click("nav button", view)
    grid = page.look()
    page.click("figure > button")
    page.click("figure .like")
    assert page.look() and not page.crossed_out()
    page.click("#back")
    assert page.look() == grid and page.crossed_out() == grid[:1] and page.text("nav [aria-current=true]") == view
    for crossed in (grid[:1], []):
        page.click("nav button", other)
        assert page.look() and not page.crossed_out()
        page.click("nav button", view)
        assert page.look() == grid and page.crossed_out() == crossed
        page.click("figure > button")


def test_the_list_of_classes_has_a_caption_and_shows_only_above_that_classs_grid(start):
    page = start()
    page.click("nav button", "By guess")
    page.look()
    assert page.find("#of").is_displayed() and page.text("nav label").startswith("Show the class")
    page.press("1")
    assert page.text("#question").startswith("A random image") and not page.find("nav label").is_displayed()


@pytest.mark.parametrize("put_back", [False, True])
def test_an_image_that_was_crossed_out_for_a_class_gets_it_from_no_other_grid_unless_put_back(start, put_back):
    page = start()
    page.click("nav button", "By guess")
    odd = page.look()[0]
    page.click("figure > button")
    page.click("figure:nth-child(2) .like")
    alike = page.look()
    page.press("1")
    assert page.look() == alike and page.crossed_out() == [odd] and not page.new()
    assert "you crossed out 1 image of these for red" in page.text("#error")
    if put_back:
        page.click(".dropped > button")
    page.press("1")
    assert page.new() == {name: "red" for name in alike if put_back or name != odd}


def test_an_undo_shows_the_saved_grid_after_a_skip_and_a_redo_and_counts_only_undos_in_a_row(start):
    page = start()
    (name,) = page.look()
    page.press("1")
    page.click("nav button", "Clusters")
    grid = page.look()
    page.press("1")
    for button in ("#undo", "#skip", "#redo", "#undo"):
        page.look()
        page.click(button)
    assert page.look() == grid and page.text("#saved").startswith(f"Undone: Saved {len(grid)} image")
    page.click("nav button", "Labelled")
    page.look()
    page.click("#undo")
    assert page.look() == [name] and page.text("#saved") == f"Undone: Saved {name} as red."
