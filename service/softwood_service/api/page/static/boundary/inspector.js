// One node in full: its example beside the row that was asked about.

import { tag } from "../colours.js";
import { h } from "../dom.js";
import { cell, count, number } from "../format.js";
import { cellsOf, pictureOf } from "../rows.js";

/** `step` is the node's step in the explanation, if the walk went through it. */
export function inspect(about, node, row, step, isLast) {
  const role = isLast ? "Where the walk ended" : step ? "On the way" : "Not on this walk";
  const facts = [
    [
      "Node",
      `${node.node}, ${node.below.length ? `with ${count(node.below.length, "child", "children")}` : "a leaf"}`,
    ],
    step && ["Distance", number(step.distance)],
    node.radius > 0 && ["Answers within", number(node.radius)],
    ["Example", h("code.clip", { title: node.example.id }, node.example.id)],
  ].filter(Boolean);
  return [
    h(
      "div",
      h("p.muted", role),
      h("h3", tag(about, node.label), node.taught ? h("span.badge.taught", "taught") : null),
    ),
    comparison(about, node, row),
    h(
      "dl.facts",
      facts.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
    ),
  ];
}

/** The nearest example of another class that the walk met, if it met one. */
export function runnerUp(about, rival) {
  if (!rival) return null;
  const { label, distance, example } = rival;
  return h(
    "div.rival",
    about.image && "row" in example && pictureOf(about.image, example.row),
    h(
      "div",
      h("p.muted", "Nearest of another class"),
      h("p", h("b", tag(about, label)), ` at distance ${number(distance)}`),
    ),
  );
}

function comparison(about, { example, taught }, row) {
  if (!("row" in example)) {
    if (taught) return h("p.note", "A taught row is shown only to someone who may teach.");
    return about.settings.examples === false && h("p.note", "This model keeps no training rows.");
  }
  if (about.image) {
    const figure = (shown, caption) =>
      h("figure", pictureOf(about.image, shown), h("figcaption", caption));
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
