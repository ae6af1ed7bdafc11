"""Reading and handling the page in a browser, as a user would."""

import time

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput

# The page's policy blocks every request to elsewhere, so an attempt shows as a violation.
LISTEN = """() => {
  const complaints = window.complaints = [];
  addEventListener("error", (event) => complaints.push(event.error?.stack + event.message));
  addEventListener("unhandledrejection", (event) => complaints.push(String(event.reason) + event.reason?.stack));
  addEventListener("securitypolicyviolation", (event) => complaints.push(event.blockedURI));
  console.error = (...words) => complaints.push(words.join(" "));
}"""
# Firefox keeps a page's constants from the driver's scripts.
FINDERS = "const all = (selector) => [...document.querySelectorAll(selector)], one = (selector) => all(selector)[0];"
VISIBLE = "all(arguments[0]).filter((each) => each.checkVisibility() && each.textContent.includes(arguments[1]))"


def until(condition):
    """The condition's first true value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "The page never got there."
        time.sleep(0.05)
    return value


class Page:
    def __init__(self, driver, downloads):
        self.driver, self.downloads, self._complaints, self._size = driver, downloads, [], None
        driver.script.add_preload_script(function_declaration=LISTEN)

    def run(self, script, *arguments):
        return self.driver.execute_script(FINDERS + script, *arguments)

    def get(self, expression, *arguments):
        return self.run(f"return {expression}", *arguments)

    def take_complaints(self):
        found, self._complaints = self._complaints + self.get("window.complaints?.splice(0) ?? []"), []
        return found

    def resize(self, width, height):
        if self._size != (width, height):
            size = {"width": width, "height": height}
            self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=size)
            self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
        self._size = width, height

    def open(self, url):
        """Loads it anew, as when a link is pasted into another tab."""
        self._complaints = self.take_complaints()
        self.driver.get("about:blank")
        self.driver.get(url)

    def show(self, url):
        """Goes to its first view. Loading Plotly takes longer than most tests, so a page that is open is kept."""
        if self.url.partition("#")[0] != url:
            return self.open(url)
        self.run("one('#text-dialog').close(); history.pushState(null, '', '#'); dispatchEvent(new Event('popstate'))")

    @property
    def url(self):
        return self.get("location.href")

    def find(self, selector, text=""):
        """The first that is visible and holds the text."""
        found = self.get(f"{VISIBLE}[0]", selector, text)
        assert found, f"No {selector} with {text!r} is visible."
        return found

    def texts(self, selector, text=""):
        found = self.get(f"{VISIBLE}.map((each) => each.innerText ?? each.textContent)", selector, text)
        return [" ".join(each.split()) for each in found]

    def text(self, selector, text=""):
        return " ".join(self.texts(selector, text))

    def box(self, selector, text=""):
        return self.get("arguments[0].getBoundingClientRect().toJSON()", self.find(selector, text))

    def scroll_to(self, selector, text=""):
        self.run("arguments[0].scrollIntoView({block: 'center'})", found := self.find(selector, text))
        return found

    def click(self, selector, text=""):
        """It fails if something else covers the element."""
        self.find(selector, text).click()

    def tick(self, name):
        self.click(f"#legend [aria-label='{name}']")

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def filter(self, text):
        """As if it were pasted."""
        self.run(
            "Object.assign(one('#filter'), {value: arguments[0]}).dispatchEvent(new Event('input', {bubbles: true}))",
            text,
        )

    def point(self, *places, press=False, kind="mouse"):
        """Moves the pointer through some places in the window, and with `press` drags it from the first."""
        actions = ActionBuilder(self.driver, mouse=PointerInput(kind, kind), duration=0)
        for number, (x, y) in enumerate(places):
            actions.pointer_action.move_to_location(round(x), round(y))
            if press and not number:
                actions.pointer_action.pointer_down()
        if press:
            actions.pointer_action.pointer_up()
        actions.perform()

    def escape(self):
        self.press(Keys.ESCAPE)

    def download(self, name):
        until((file := self.downloads / name).exists)
        return until(file.read_bytes)

    def chart(self, expression, chart="val-chart"):
        """Evaluates it on `chart`, which is drawn first, as one that is out of sight would be only later."""
        return self.run(
            f"const chart = document.getElementById(arguments[0]); drawNow(chart); return {expression}", chart
        )

    def lines(self, chart="val-chart"):
        return self.chart("JSON.parse(JSON.stringify(chart.data.filter((trace) => trace.meta)))", chart)

    def names(self, chart="val-chart"):
        return [line["meta"] for line in self.lines(chart)]

    def methods(self):
        return self.texts("#leaderboard td.name b")

    def x_range(self):
        return self.chart("chart.layout.xaxis.range")

    def plot_area(self):
        self.x_range()
        self.scroll_to("#val-chart")
        return self.box("#val-chart .nsewdrag")

    def zoom(self):
        """Drags over the middle of the validation chart, and returns the range of its x axis."""
        area, (low, high) = self.plot_area(), self.x_range()
        shares = [(0.3, 0.2), (0.5, 0.5), (0.7, 0.8)]
        self.point(*((area["x"] + x * area["width"], area["y"] + y * area["height"]) for x, y in shares), press=True)
        until(lambda: "zoom" in self.url)
        assert low < self.x_range()[0] < self.x_range()[1] < high
        return self.x_range()
