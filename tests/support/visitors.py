"""Someone at the web page, in a real browser."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE = 30_000


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        yield browser
        browser.close()


class Visitor:
    """One tab. `faults` collects script errors, policy violations and requests to other hosts."""

    def __init__(self, browser, server, **device):
        self.server, self.faults = server, []
        self.page = browser.new_page(**{"viewport": {"width": 1360, "height": 1100}, **device})
        self.page.on("pageerror", self.faults.append)
        self.page.on("console", self._logged)
        self.page.on("request", self._requested)
        self.prediction = self.page.locator(".prediction")
        self.problem = self.page.get_by_role("alert")
        self.tree = self.page.get_by_role("application")
        self.node = self.page.get_by_role("group", name="Node")

    def _logged(self, message):
        # A refused request is logged too, and the page deals with those.
        if message.type == "error" and "Failed to load resource" not in message.text:
            self.faults.append(message.text)

    def _requested(self, request):
        if not request.url.startswith(self.server.url):
            self.faults.append(request.url)

    def open(self, model):
        self.page.goto(f"{self.server.url}/#model={model}")
        expect(self.page.get_by_role("heading", level=1)).to_have_text(model)
        return self.settle()

    def settle(self):
        """Wait until the answer is that of the input."""
        expect(self.page.locator(".results")).to_have_attribute("aria-busy", "false")
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, name):
        return self.page.get_by_label(name, exact=True)

    def go(self, link):
        self.page.get_by_role("link", name=link, exact=True).click()

    def enter(self, row):
        for name, value in row.items():
            field = self.field(name)
            is_list = field.evaluate("field => field.tagName") == "SELECT"
            (field.select_option if is_list else field.fill)(str(value))
        return self.settle()

    def draw(self, *points):
        """One stroke on the pad, through points whose x and y run from 0 to 1."""
        box, mouse = (
            self.page.get_by_role("img", name="Drawing pad").bounding_box(),
            self.page.mouse,
        )
        for at, (x, y) in enumerate(points):
            mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if at == 0:
                mouse.down()
        mouse.up()
        return self.settle()

    def correct(self, label, *, new=False):
        self.field("That\u2019s wrong, it is").select_option(label="a new class…" if new else label)
        if new:
            self.field("Name of the new class").fill(label)
        self.button("Teach").click()

    def choose_file(self, name, content):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        self.page.locator("input[type=file]").set_input_files(file)

    def drop_file(self, name, content):
        transfer = self.page.evaluate_handle(
            """([name, bytes]) => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([new Uint8Array(bytes)], name));
                return transfer;
            }""",
            [name, list(content)],
        )
        self.page.dispatch_event("main", "drop", {"dataTransfer": transfer})

    def download(self, button):
        with self.page.expect_download() as started:
            self.button(button).click()
        return started.value.path().read_text()

    def give_key(self, key):
        self.field("Key").fill(key)
        self.field("Key").press("Enter")
