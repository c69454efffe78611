// One node in full: its example beside the row that was asked about.

import { tag } from "../parts/colours.js";
import { facts, h } from "../parts/dom.js";
import { cell, count, number } from "../parts/format.js";
import { cellsOf, isText, previewOf, takesPictures, thumbnailOf } from "../parts/rows.js";

/** `step` is the node's step in the explanation, if the walk went through it. */
export function inspect(about, node, row, step, role) {
  const listed = [
    [
      "Node",
      `${node.node}, ${node.below.length ? `with ${count(node.below.length, "child", "children")}` : "a leaf"}`,
    ],
    step && ["Distance", number(step.distance)],
    ["Example", h("code.clip", { title: node.example.id }, node.example.id)],
  ];
  return [
    h(
      "div",
      h("p.muted", role),
      h("h3", tag(about, node.label), node.taught ? h("span.badge.taught", "taught") : null),
    ),
    comparison(about, node, row),
    facts(listed),
  ];
}

/** The nearest example of another class that the walk met, if it met one. */
export function runnerUp(about, rival) {
  if (!rival) return null;
  const { label, distance, example } = rival;
  return h(
    "div.rival",
    "row" in example && thumbnailOf(about, example.row),
    h(
      "div",
      h("p.muted", "Nearest other class met"),
      h("p", h("b", tag(about, label)), ` at distance ${number(distance)}`),
    ),
  );
}

function comparison(about, { example, taught }, row) {
  if (!("row" in example)) {
    if (taught) return h("p.note", "A taught row is shown only to someone who may teach.");
    if (about.settings.examples === false) return h("p.note", "This model keeps no training rows.");
    const isPrivate = example.id.startsWith("private-");
    return isPrivate && h("p.note", "A training row is shown only to someone who may teach.");
  }
  if (about.columns.some(isText))
    return h("div.scroll", { tabindex: 0, role: "group" }, previewOf(about, example.row));
  if (takesPictures(about)) {
    const figure = (shown, caption) =>
      h("figure", thumbnailOf(about, shown), h("figcaption", caption));
    return h("div.pair", figure(row, "Yours"), figure(example.row, "The example"));
  }
  const [mine, theirs] = [row, example.row].map((each) => cellsOf(about, each).map(cell));
  const lines = about.columns.map(({ name }, at) =>
    h(
      mine[at] === theirs[at] ? "tr" : "tr.differs",
      h("th", { scope: "row", title: name }, name),
      h("td", { title: mine[at] }, mine[at]),
      h("td", { title: theirs[at] }, theirs[at]),
    ),
  );
  const heads = h("tr", h("td"), h("th", "Yours"), h("th", "Example"));
  const table = h(
    "table.compared",
    { "aria-label": "Your row and the example" },
    h("thead", heads),
    h("tbody", lines),
  );
  return h("div.scroll", { tabindex: 0, role: "group" }, table);
}
