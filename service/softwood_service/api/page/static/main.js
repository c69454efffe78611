// The page's start: list the models, and show the one that the address names.

import { addressOf, currentPlace } from "./address.js";
import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { problemArea } from "./problems.js";
import { Served } from "./served.js";
import { modelView } from "./views/model.js";

const POLL_MILLISECONDS = 5000;
const [main, nav] = ["main", "models"].map((id) => document.getElementById(id));
const problems = problemArea();
const content = h("div");
let names = null;
let open = null;

function show() {
  return problems.attempt(async (isLatest) => {
    names ??= await listModels();
    const place = currentPlace();
    const name = place.model ?? names[0];
    if (open?.model.name !== name || open?.model.pinned !== place.version) {
      close();
      showNames(name);
      if (name === undefined) return fill(content, noModels());
      const model = new Served(name, place.version);
      await model.refresh();
      if (!isLatest()) return;
      const closing = new AbortController();
      open = { model, closing, view: modelView(model, closing.signal) };
      model.addEventListener("replace", restart, { signal: closing.signal });
      document.title = `${name} · softwood`;
      fill(content, open.view.element);
    }
    open?.view.select(place.view);
  });
}

function close() {
  open?.closing.abort();
  open = null;
  fill(content);
}

function restart() {
  close();
  names = null;
  show();
}

/** Those that cannot answer come last. Opening one shows why. */
async function listModels(options) {
  const { models, unavailable } = await request("GET", "v1/models", options);
  return [...models.map(({ name }) => name), ...Object.keys(unavailable)];
}

function showNames(current) {
  const focused = nav.contains(document.activeElement);
  const links = names.map((model) =>
    h("a", { href: addressOf({ model }), "aria-current": model === current && "page" }, model),
  );
  const link = fill(nav, links).querySelector("[aria-current]");
  if (link) nav.scrollLeft = link.offsetLeft - nav.clientWidth / 2 + link.clientWidth / 2;
  if (focused) link?.focus();
}

function noModels() {
  return h(
    "div.empty",
    h("h1", "No models yet"),
    h("p.muted", "Train one into the folder that is being served, and it will appear here."),
    h("code", "softwood train data.csv --target COLUMN --out models/NAME"),
  );
}

/** Others teach and deploy too. A failure here stays silent: the next action will report it. */
async function poll() {
  if (names && !document.hidden) {
    try {
      const listed = await listModels({ unattended: true });
      if (String(listed) !== String(names)) {
        names = listed;
        if (open) showNames(open.model.name);
        else show();
      }
      await open?.model.refresh({ unattended: true });
    } catch {}
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

fill(main, problems.element, content);
window.addEventListener("hashchange", show);
window.addEventListener("keychange", () => open || restart());
show();
setTimeout(poll, POLL_MILLISECONDS);
