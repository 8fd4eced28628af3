"""Reading a page in the browser, whose window is as narrow as a phone."""

from contextlib import contextmanager

PHONE = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}


@contextmanager
def window(browser, width, height):
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE | {"width": width, "height": height})
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)


def texts(browser, selector):
    script = (
        "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent.replace(/\\s+/g, ' ').trim())"
    )
    return browser.execute_script(script, selector)


def assert_sound(browser, origin="data:"):
    """The page fits, has loaded its pictures and nothing from elsewhere, and has not made markup of a name."""
    page = browser.execute_script("""return {
        overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
        fetched: performance.getEntriesByType('resource').map((entry) => entry.name),
        broken: [...document.images].filter((image) => image.complete && !image.naturalWidth).length,
    }""")
    assert (page["overflow"], page["broken"]) == (0, 0)
    assert all(url.startswith(origin) for url in page["fetched"])
    assert not texts(browser, "i, small b")
