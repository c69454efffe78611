// The page's start. One function, `sync`, brings it into line with the address and the server.

import { choice, empty, fill, h, keepFocus } from "./parts/dom.js";
import { problemBox } from "./parts/problems.js";
import { addressOf, amendPlace, currentPlace } from "./state/address.js";
import { request } from "./state/api.js";
import { currentKey, keyButtons } from "./state/key.js";
import { Served } from "./state/served.js";
import { forgetWork } from "./state/work.js";
import { modelView } from "./views/model.js";

const POLL_SECONDS = 3;
const PATIENCE_SECONDS = 5;
const MOST_LINKS = 8;
const [main, nav] = ["main", "models"].map((id) => document.getElementById(id));
const problem = problemBox();
const content = h("div");
let [open, syncing, timer, listed] = [null, null, null, []];

/** It runs again by itself, since others teach and deploy too, and servers stop and start. */
async function sync(unattended) {
  clearTimeout(timer);
  syncing?.abort();
  const { signal } = (syncing = new AbortController());
  const place = currentPlace();
  if (open && !isAt(open.model, place)) close();
  open?.view.select(place.view);
  if (!open && problem.element.hidden) fill(content, h("p.empty.muted", "Loading…"));
  try {
    await load(place, { signal, unattended, seconds: open ? PATIENCE_SECONDS : undefined });
    problem.clear();
    main.classList.remove("cut-off");
  } catch (error) {
    if (signal.aborted) return;
    failed(error, place);
  }
  timer = setTimeout(() => document.hidden || sync(true), 1000 * POLL_SECONDS);
}

async function load(place, options) {
  const { models, unavailable } = await request("GET", "v1/models", options);
  // Those that cannot answer come last. Opening one shows why.
  const names = [...models.map(({ name }) => name), ...Object.keys(unavailable)];
  const name = place.model ?? names[0];
  showNames(names, name);
  if (name === undefined) return fill(content, noModels());

  const serving = models.find((each) => each.name === name)?.version;
  const before = open?.model;
  const replaced =
    before && before.version === before.serving && serving && serving !== before.serving;
  const model =
    before && !replaced
      ? before
      : new Served(name, replaced ? serving : (place.version ?? serving));
  model.serving = serving;
  await model.refresh(options);
  options.signal.throwIfAborted();
  // The address changes a moment before `hashchange` says so, and that move must not be undone.
  if (addressOf(currentPlace()) !== addressOf(place)) return;
  amendPlace({ model: name, version: model.version });
  if (model !== before) show(model, place.view, replaced ? before.version : null);
  open.heard = new Date();
}

function show(model, view, replaced) {
  const focused = document.activeElement.id;
  close();
  open = { model, view: modelView(model, replaced) };
  document.title = `${model.name} · softwood`;
  content.replaceChildren(open.view.element);
  open.view.select(view);
  document.getElementById(focused)?.focus();
}

function close() {
  open?.model.close();
  open = null;
  document.title = "softwood";
  fill(content);
}

function failed(error, { model, version }) {
  if (!open || !error.passing) close();
  if (error.status === 401) showNames([]);
  if (error.status === 404 && version && listed.includes(model))
    error.advice = h("a", { href: addressOf({ model }) }, "Open the version that is serving.");
  if (error.passing) {
    const since = open ? `What you see is from ${open.heard.toLocaleTimeString()}. ` : "";
    error.advice = `${since}The page keeps trying.`;
    open?.model.doubt();
  }
  main.classList.toggle("cut-off", Boolean(open));
  problem.show(error, () => sync(false));
}

const isAt = ({ name, version }, place) =>
  place.model === name && place.version === String(version);

function showNames(names, current) {
  listed = names;
  const link = (model) =>
    h("a", { href: addressOf({ model }), "aria-current": model === current && "page" }, model);
  const options = [...new Set([...names, current])].map((name) => [name, name]);
  const go = (model) => (location.hash = addressOf({ model }));
  fill(nav, names.length > MOST_LINKS ? choice("Model", options, current, go) : names.map(link));
}

function noModels() {
  const advice = "Train one into the folder that is being served, and it will appear here.";
  const command = "softwood train data.csv --target COLUMN --out models/NAME";
  return empty("No models yet", advice, command);
}

main.replaceChildren(problem.element, content);
nav.after(keyButtons);
keepFocus(main);
window.addEventListener("hashchange", () => sync(false));
window.addEventListener("keychange", () => {
  if (currentKey()) open?.model.doubt();
  else (close(), forgetWork());
  sync(true);
});
document.addEventListener("visibilitychange", () => document.hidden || sync(true));
sync(false);
