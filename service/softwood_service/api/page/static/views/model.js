// One model's page: its heading, and tabs over its views.

import { examplesView } from "../examples/view.js";
import { healthView } from "../health/view.js";
import { fill, h } from "../parts/dom.js";
import { onDrop } from "../parts/files.js";
import { takesPictures } from "../parts/rows.js";
import { reviewView } from "../review/view.js";
import { scoringView } from "../scoring/view.js";
import { addressOf } from "../state/address.js";
import { trialView } from "../trial/view.js";
import { aboutView } from "./about.js";
import { heading } from "./heading.js";

/** Gives {element, select(view)}. `replaced` is the version that was on show until now, if any. */
export function modelView(model, replaced) {
  const { teachable } = model.about;
  const address = (view) => addressOf({ model: model.name, version: model.version, view });
  const trial = trialView(model);
  const tryRow = (row) => {
    if (model.signal.aborted) return; // the user left while the row was being fetched
    trial.load(row);
    location.hash = address("try");
    window.scrollTo(0, 0);
  };
  const scoring = !takesPictures(model.about) && scoringView(model, tryRow);
  const tabs = [
    ["try", "Try it", trial],
    ["file", "Score a file", scoring],
    ["review", "Review", teachable && reviewView(model)],
    ["examples", "Taught examples", teachable && examplesView(model, tryRow)],
    ["health", "Health", healthView(model)],
    ["about", "About", aboutView(model)],
  ]
    .filter(([, , view]) => view)
    .map(([id, title, view]) => ({ id, ...view, link: h("a", { href: address(id) }, title) }));

  onDrop((file) => {
    const takers = tabs.filter(({ open }) => open);
    const taker = takers.find(({ link }) => link.ariaCurrent) ?? takers[0];
    taker.open(file);
    location.hash = address(taker.id);
  }, model.signal);

  const head = h("div.heading.row.apart");
  model.watch(() => fill(head, heading(model, replaced)));

  function select(id) {
    const chosen = tabs.find((tab) => tab.id === id) ?? tabs[0];
    if (chosen.link.ariaCurrent) return;
    const focusWithin = tabs.some(({ element }) => element.contains(document.activeElement));
    for (const tab of tabs) {
      tab.element.hidden = tab !== chosen;
      tab.link.ariaCurrent = tab === chosen ? "page" : null;
    }
    if (focusWithin) chosen.link.focus();
    model.check();
  }

  const [links, views] = [tabs.map(({ link }) => link), tabs.map(({ element }) => element)];
  const nav = h("nav.tabs.row", { "aria-label": "Views" }, links);
  return { element: h("div", head, nav, views), select };
}
