"""Tabs that serve one test after another, since loading the page would be most of each test."""

from axe_playwright_python.sync_playwright import Axe

from visitors import Visitor

# The wait lets the closed view's last edit be stored, before it is thrown away.
_START_AGAIN = """async () => {
    for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
    location.hash = "#model=nothing";
    await new Promise((resolve) => setTimeout(resolve, 150));
    (await import("./static/page/state/work.js")).forgetWork();
    scrollTo(0, 0);
}"""
_VIOLATIONS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .flatMap(({ id, nodes }) => nodes.map(({ html }) => [id, html.slice(0, 120)]))"""


class Tab(Visitor):
    def start_again(self):
        """Close the model, and forget all that was typed, dropped or chosen."""
        self.page.unroute_all(behavior="ignoreErrors")
        if self.page.url.startswith(self.server.url):
            self.page.evaluate(_START_AGAIN)

    def violations(self):
        """axe-core is loaded once, and its long report stays in the browser."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(Axe().axe_script)
        return self.page.evaluate(_VIOLATIONS)
