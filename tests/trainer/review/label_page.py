"""Using the page of `kcnn label` in a real browser."""

from selenium.webdriver import ActionChains, Keys

from tests.trainer.review.pages import texts

SETTLED = "phase === 'idle' || document.querySelector('dialog[open]')"
WAIT = """const broken = (image) => image.alt.endsWith("loaded.");
const [done, ready] = [arguments[0], () => %s];
(function poll() { ready() ? done() : setTimeout(poll, 2); })();"""


class Page:
    """Its clock stands still unless the user `look`s, so that a slow machine makes no quick key a slow one."""

    def __init__(self, browser, selector, url):
        self.browser, self.selector, self.url = browser, selector, url

    def load(self):
        self.browser.get(self.url)
        self.wait("phase === 'idle'")
        self.browser.execute_script("""window.clock = performance.now();
            performance.now = () => clock;
            Object.defineProperty(Event.prototype, "timeStamp", { get: () => clock });""")

    def wait(self, condition):
        self.browser.execute_async_script(WAIT % condition)

    def shows(self):
        self.wait(
            "phase === 'idle'"
            "&& shown.cards.every(({ image }) => inView.has(image) && (loaded.has(image) || broken(image)))"
        )

    def look(self):
        self.shows()
        self.browser.execute_script("window.clock = Math.max(clock, document.timeline.currentTime) + 60000")
        return self.browser.execute_script("return shown.cards.map(({ name }) => name.split('/').pop())")

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()
        self.wait(SETTLED)

    def find(self, selector, text=""):
        script = "return [...document.querySelectorAll(arguments[0])].find((e) => e.innerText.includes(arguments[1]))"
        return self.browser.execute_script(script, selector, text)

    def click(self, selector, text=""):
        self.find(selector, text).click()
        self.wait(SETTLED)

    def answer(self, text):
        self.browser.execute_script("clock += 1000")
        self.click("#dialog button", text)

    def text(self, selector):
        return texts(self.browser, selector)[0]

    def control(self, *keys, wait=True):
        ActionChains(self.browser, duration=0).key_down(Keys.CONTROL).send_keys(*keys).key_up(Keys.CONTROL).perform()
        if wait:
            self.wait(SETTLED)

    def keys_without_waiting(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def crossed_out(self):
        script = "return [...document.querySelectorAll('.dropped img')].map(({ alt }) => alt.split('/').pop())"
        return self.browser.execute_script(script)

    def box(self, selector):
        return self.browser.execute_script("return arguments[0].getBoundingClientRect()", self.find(selector))
