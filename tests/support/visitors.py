"""Someone at the web page, in a real browser."""

import io
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE = 30_000
PHONE = {"viewport": {"width": 390, "height": 700}, "is_mobile": True, "has_touch": True}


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
        self.page.set_default_timeout(PATIENCE)
        self.page.on("pageerror", self.faults.append)
        self.page.on("console", self._logged)
        self.page.on("request", self._requested)
        self.prediction = self.page.locator(".prediction")
        self.answer = self.page.locator(".answer")
        self.dialog = self.page.get_by_role("dialog")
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
        expect(self.answer).to_have_attribute("aria-busy", "false")
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, name):
        return self.page.get_by_label(name, exact=True)

    def go(self, link):
        self.page.get_by_role("link", name=link, exact=True).click()

    def switch(self, model):
        """On a server with so many models that they are in a list."""
        self.field("Model").select_option(model)
        expect(self.page.get_by_role("heading", level=1)).to_have_text(model)

    def enter(self, row):
        for name, value in row.items():
            field = self.field(name)
            is_list = field.evaluate("field => field.tagName") == "SELECT"
            (field.select_option if is_list else field.fill)(str(value))
        return self.settle()

    def draw(self, *strokes):
        """Strokes on the pad, through points whose x and y run from 0 to 1."""
        box, mouse = (
            self.page.get_by_role("img", name="Drawing pad").bounding_box(),
            self.page.mouse,
        )
        for points in strokes:
            for at, (x, y) in enumerate(points):
                mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
                if at == 0:
                    mouse.down()
            mouse.up()
        return self.settle()

    def choose_label(self, label, *, new=False):
        self.page.locator("#correction").select_option(label="a new class…" if new else label)
        if new:
            self.field("Name of the new class").fill(label)

    def correct(self, label, *, new=False):
        self.choose_label(label, new=new)
        self.button("Teach").click()

    def choose_file(self, name, content):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        self.page.locator(".trial input[type=file]").set_input_files(file)

    def drop_file(self, *names_and_contents):
        """Several are dropped one after another, with no moment between them."""
        names, contents = names_and_contents[::2], map(list, names_and_contents[1::2])
        self.page.evaluate(
            """(files) => files.forEach(([name, bytes]) => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
                dispatchEvent(new DragEvent("drop", { dataTransfer }));
            })""",
            [list(each) for each in zip(names, contents, strict=True)],
        )

    def download(self, button):
        with self.page.expect_download() as started:
            self.button(button).click()
        return started.value.path().read_text("utf-8-sig")

    def give_key(self, key):
        self.field("Key").fill(key)
        self.field("Key").press("Enter")

    def poll(self):
        """Have the page ask the server for news now, as it does when its tab is shown again."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def pixels_of(canvas, colour):
    """How many of a canvas's pixels have this CSS colour."""
    return canvas.evaluate(
        """(canvas, colour) => {
            canvas.style.color = colour;
            const wanted = getComputedStyle(canvas).color.match(/\\d+/g) ?? [-1];
            const { width, height } = canvas;
            const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
            const isWanted = (_, at) => at % 4 === 0 && wanted.every((v, n) => v == data[at + n]);
            return data.filter(isWanted).length;
        }""",
        colour,
    )


def png_of(picture):
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
