// Why a boundary model answered as it did: its tree, with the row's walk lit up.

import { classColour, rampColour, tag } from "../colours.js";
import { button, card, choice, fill, h } from "../dom.js";
import { count, label, number } from "../format.js";
import { pictureOf } from "../rows.js";
import { inspect, runnerUp } from "./inspector.js";
import { treeMap } from "./map.js";
import { Tree } from "./tree.js";

const MOST_PATHS = 16;
const MOST_STEPS = 40;

export function boundaryView(model, ask, signal) {
  const [hint, tools, walk] = [h("span"), h("div"), h("ol.walk", { "aria-label": "Walk" })];
  const inspector = h("div.inspector", {
    role: "group",
    "aria-label": "Node",
    "aria-live": "polite",
  });
  const map = treeMap(showNode, signal);
  let [tree, preferred, shown] = [null, null, null];

  async function show({ paths, nearest, rivals, prediction }, row, revision, isLatest) {
    const { about } = model;
    // The same tree for as long as it is among those explained, so that the picture holds still.
    const { tree: number, steps } = paths.find((each) => each.tree === preferred) ?? paths[0];
    if (tree?.number !== number || tree.revision !== revision) {
      tree = await new Tree(model, number, revision).load();
      if (!isLatest()) return;
    }
    preferred = number;
    const path = tree.along(steps);
    shown = { row, steps, path, rivals };
    const size = `${tree.complete ? "" : "the first "}${count(tree.nodes.length, "node")}`;
    fill(
      hint,
      `Each of ${tree.complete ? "its " : ""}${size} is an example. `,
      verdict(about, nearest, prediction),
    );
    fill(
      walk,
      stepsOf(about, steps, (at) => map.select(path[at])),
    );
    if (about.trees > 1) offerTrees(paths);
    map.show(tree, path, colouring(about, tree));
  }

  function offerTrees(paths) {
    const focused = tools.contains(document.activeElement);
    const numbers = paths.map((each) => each.tree).sort((one, other) => one - other);
    const onchoose = (chosen) => ((preferred = chosen), ask());
    fill(
      tools,
      choice(
        "Tree",
        numbers.map((each) => [each, `Tree ${each}`]),
        preferred,
        onchoose,
      ),
    );
    if (focused) tools.firstChild.focus();
  }

  function showNode(node) {
    const { row, steps, path, rivals } = shown;
    const at = path.indexOf(node);
    const isLast = at === path.length - 1;
    fill(
      inspector,
      inspect(model.about, node, row, steps[at], isLast),
      isLast && runnerUp(model.about, rivals[0]),
    );
    for (const each of walk.querySelectorAll("button"))
      each.ariaPressed = String(Number(each.value) === at);
  }

  // Another key may see rows that this one could not.
  window.addEventListener("keychange", () => (tree = null), { signal });
  const element = card(
    "The walk through the tree",
    { hint, tools, kind: "boundary" },
    h("div.explorer", h("div.map", map.canvas, h("footer", walk, map.zooms)), inspector),
  );
  return { element, options: () => ({ top: Math.min(model.about.trees, MOST_PATHS) }), show };
}

function verdict(about, nearest, prediction) {
  if (nearest.length === 1)
    return "The walk moves on while a child is nearer, and the last node answers.";
  if (!about.classes) return `The answer is a weighted mean over ${count(nearest.length, "tree")}.`;
  const agreeing = nearest.filter((each) => each.label === prediction).length;
  return `${agreeing} of ${count(nearest.length, "tree")} end at ${label(about, prediction)}.`;
}

function stepsOf(about, steps, onchoose) {
  const skipped = Math.max(0, steps.length - MOST_STEPS);
  const items = steps.slice(skipped).map(({ label: said, distance, example }, offset) => {
    const picture = about.image && "row" in example && pictureOf(about.image, example.row);
    const words = h("span", tag(about, said), h("small.muted", `${number(distance)} away`));
    return h(
      "li",
      button("", [picture, words], () => onchoose(skipped + offset), { value: skipped + offset }),
    );
  });
  return [skipped > 0 && h("li.muted", count(skipped, "step")), items];
}

function colouring({ classes }, { nodes }) {
  if (classes) {
    const colours = new Map(classes.map((each, at) => [each, classColour(at)]));
    return (value) => colours.get(value) ?? classColour(-1);
  }
  const first = (value) => (Array.isArray(value) ? value[0] : value);
  const values = Float64Array.from(nodes, (node) => first(node.label)).sort();
  return (value) => rampColour((first(value) - values[0]) / (values.at(-1) - values[0] || 1));
}
