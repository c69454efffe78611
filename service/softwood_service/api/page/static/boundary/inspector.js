// One node in full: its example beside the row that was asked about.

import { tag } from "../parts/colours.js";
import { facts, h } from "../parts/dom.js";
import { cell, count, number } from "../parts/format.js";
import { cellsOf, isText, pair, previewOf, takesPictures, thumbnailOf } from "../parts/rows.js";
import { table } from "../parts/table.js";

/**
 * `step` is the node's step in the explanation, if the walk went through it. `rival` is the nearest
 * example of another class that the walk met, if that is to be shown.
 */
export function inspect(about, node, { row, step, role, rival }) {
  const { below, example, taught } = node;
  const title = h("h3.row", tag(about, node.label), taught && h("span.badge.taught", "taught"));
  const rivalry = rival && [tag(about, rival.label), ` at ${number(rival.distance)}`];
  return [
    h("div", h("p.muted", role), title),
    "row" in example ? comparison(about, row, example.row) : h("p.note", whyHidden(about, node)),
    facts([
      [
        "Node",
        `${node.node}, ${below.length ? count(below.length, "child", "children") : "a leaf"}`,
      ],
      step && ["Distance", number(step.distance)],
      ["Example", h("code", example.id)],
      rival && ["Nearest other class", rivalry],
    ]),
  ];
}

function whyHidden({ settings }, { example, taught }) {
  if (taught) return "A taught row is shown only to someone who may teach.";
  if (settings.examples === false) return "This model keeps no training rows.";
  const isPrivate = example.id.startsWith("private-");
  return isPrivate && "A training row is shown only to someone who may teach.";
}

function comparison(about, row, other) {
  if (about.columns.some(isText))
    return h("div.scroll", { tabindex: 0, role: "group" }, previewOf(about, other));
  if (takesPictures(about))
    return pair([thumbnailOf(about, row), "Yours"], [thumbnailOf(about, other), "The example"]);
  const [mine, theirs] = [row, other].map((each) => cellsOf(about, each).map(cell));
  const value = (cells) => (at) =>
    h(mine[at] === theirs[at] ? "span.muted" : "b", { title: cells[at] }, cells[at]);
  const columns = [
    ["", (at) => about.columns[at].name, "th.muted"],
    ["Yours", value(mine), "td.figure"],
    ["Example", value(theirs), "td.figure"],
  ];
  return table("Your row and the example", [...mine.keys()], columns, ".compared");
}
