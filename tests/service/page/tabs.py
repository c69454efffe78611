"""Tabs that serve one test after another, since loading the page would be most of each test."""

from contextlib import suppress

from axe_playwright_python.sync_playwright import Axe

from server import eventually
from visitors import Visitor

_START_AGAIN = """async () => {
    for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
    window.reconnect?.();
    history.replaceState(null, "", "#model=nothing");
    dispatchEvent(new Event("hashchange"));
    (await import("./static/page/state/work.js")).forgetWork();
    scrollTo(0, 0);
}"""
_VIOLATIONS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .flatMap(({ id, nodes }) => nodes.map(({ html }) => [id, html.slice(0, 120)]))"""
# On a busy machine, a request can slip past a route that Playwright has only just been given.
_DISTURB = """([part, fate]) => {
    const [plain, { promise, resolve }] = [fetch, Promise.withResolvers()];
    window.reconnect = () => { window.fetch = plain; resolve(); };
    window.fetch = async (url, options) => {
        if (!url.includes(part)) return plain(url, options);
        if (fate === "held") return promise.then(() => plain(url, options));
        if (fate === "unanswered") await plain(url, options);
        throw new TypeError("Failed to fetch");
    };
}"""
_KEYS_AT_ONCE = """(keys) => {
    for (const key of keys)
        document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
}"""


class Tab(Visitor):
    def start_again(self):
        """Close the model, and forget all that was typed, dropped or chosen."""
        self.page.unroute_all(behavior="ignoreErrors")
        if self.page.url.startswith(self.server.url):
            self.page.evaluate(_START_AGAIN)

    def disturb(self, part, fate):
        """Until `reconnect`, requests with `part` in their address are held, lost or unanswered."""
        self.page.evaluate(_DISTURB, [part, fate])

    def reconnect(self):
        self.page.evaluate("window.reconnect?.()")

    def press_at_once(self, keys):
        """With no pause between them, however busy the machine is."""
        self.page.evaluate(_KEYS_AT_ONCE, keys)

    def expect_accessible(self):
        """A part is dimmed while the server is slow to renew it, so axe-core may look again."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(Axe().axe_script)
        with suppress(AssertionError):
            eventually(lambda: not self.page.evaluate(_VIOLATIONS))
            return
        assert self.page.evaluate(_VIOLATIONS) == []
