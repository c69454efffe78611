// One model's page: its heading, and tabs over its views.

import { addressOf } from "../address.js";
import { fill, h } from "../dom.js";
import { onDrop } from "../files.js";
import { aboutView } from "./about.js";
import { examplesView } from "./examples.js";
import { heading } from "./heading.js";
import { scoringView } from "./scoring.js";
import { trialView } from "./trial.js";

/** Gives {element, select(view)}. A view is {element, shown?}, and keeps its state while hidden. */
export function modelView(model, signal) {
  const { image, kind } = model.about;
  const address = (view) => addressOf({ model: model.name, version: model.pinned, view });
  const trial = trialView(model, signal);
  const tryRow = (row) => {
    trial.load(row);
    location.hash = address("try");
    window.scrollTo(0, 0);
  };
  const scoring = !image && scoringView(model, tryRow);
  const tabs = [
    ["try", "Try it", trial],
    ["file", "Score a file", scoring],
    ["examples", "Taught examples", kind === "boundary" && examplesView(model, tryRow, signal)],
    ["about", "About", aboutView(model)],
  ]
    .filter(([, , view]) => view)
    .map(([id, title, view]) => ({ id, view, link: h("a", { href: address(id) }, title) }));

  onDrop((file) => {
    (image ? trial : scoring).open(file);
    location.hash = address(image ? "try" : "file");
  }, signal);

  const head = h("div.heading", heading(model));
  model.addEventListener("change", () => fill(head, heading(model)));

  function select(id) {
    const chosen = tabs.find((tab) => tab.id === id) ?? tabs[0];
    const focusWithin = tabs.some(({ view }) => view.element.contains(document.activeElement));
    for (const tab of tabs) {
      tab.view.element.hidden = tab !== chosen;
      tab.link.ariaCurrent = tab === chosen ? "page" : null;
    }
    if (focusWithin) chosen.link.focus();
    chosen.view.shown?.();
  }

  const nav = h(
    "nav.tabs",
    { "aria-label": "Views" },
    tabs.map(({ link }) => link),
  );
  return {
    element: h(
      "div",
      head,
      nav,
      tabs.map(({ view }) => view.element),
    ),
    select,
  };
}
