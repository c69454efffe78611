// Why a boundary model answered as it did: its tree, with the row's walk lit up.

import { scaleOf } from "../parts/charts.js";
import { classColour, rampColour, tag } from "../parts/colours.js";
import { card, choice, fill, h } from "../parts/dom.js";
import { count, label, number } from "../parts/format.js";
import { thumbnailOf } from "../parts/rows.js";
import { currentKey } from "../state/key.js";
import { clamp } from "./camera.js";
import { inspect } from "./inspector.js";
import { treeMap } from "./map.js";
import { Tree } from "./tree.js";

/** How many paths to ask for. The same number sets that of the nearest examples. */
const [FEWEST, MOST] = [5, 16];
const MOST_STEPS = 40;

export function boundaryView(model, ask) {
  const [hint, tools, walk] = [h("span"), h("div"), h("ol.walk.row", { "aria-label": "Walk" })];
  const inspector = h("div.inspector.stack", { role: "group", "aria-label": "Node" });
  inspector.ariaLive = "polite";
  const map = treeMap(showNode, model.signal);
  // `chosen` is the example whose node the user is looking at. Nodes' numbers change with a delete.
  let [tree, preferred, shown, chosen] = [null, null, null, null];

  // The user's choice, or the path to a deciding lesson, or else the same tree as before, so that
  // the picture holds still.
  function pathIn(explanation) {
    const { paths } = explanation;
    const numbered = (number) => paths.find((each) => each.tree === number);
    const lessons = paths.find(({ steps }) => endsAtLesson(explanation, steps));
    return numbered(preferred) ?? lessons ?? numbered(tree?.number) ?? paths[0];
  }

  // A model that started from nothing has lessons, but no tree that they could hang from.
  const hasTree = ({ guarded, nodes, examples }) =>
    !guarded || nodes > examples - model.about.unfit;

  async function prepare(explanation, revision, signal) {
    if (!hasTree(model.about)) return null;
    const { tree: number } = pathIn(explanation);
    // Another key may see rows that this one could not.
    const held = tree?.number === number && tree.revision === revision && tree.key === currentKey();
    return held ? tree : new Tree(model, number, revision).load(signal);
  }

  function show({ explanation, row, prepared }) {
    element.hidden = !prepared;
    if (!prepared) return;
    const { about } = model;
    const { paths, rivals, lessons } = explanation;
    tree = prepared;
    const { steps } = paths.find((each) => each.tree === tree.number);
    const path = tree.along(steps);
    if (JSON.stringify(row) !== JSON.stringify(shown?.row)) chosen = null;
    // A rival of the walk is no rival of the answer, once lessons have voted.
    const rival = lessons.length ? null : rivals[0];
    shown = { row, steps, path, rival, byLesson: endsAtLesson(explanation, steps) };
    const size = `${tree.complete ? "its" : "the first"} ${count(tree.nodes.length, "node")}`;
    fill(hint, `Each of ${size} is an example. `, rule(about, explanation, steps));
    fill(walk, stepsOf(about, steps, selectStep));
    if (about.trees > 1) offerTrees(paths);
    const kept = chosen && tree.nodes.find(({ example }) => example.id === chosen);
    map.show(tree, path, colouring(about, tree), kept || path.at(-1));
  }

  const selectStep = (at) => map.select(shown.path[at]);

  function offerTrees(paths) {
    const numbers = paths.map((each) => each.tree).sort((one, other) => one - other);
    const options = numbers.map((each) => [each, `Tree ${each}`]);
    const onchoose = (chosen) => ((preferred = chosen), ask());
    fill(tools, choice("Tree", options, tree.number, onchoose));
  }

  function showNode(node) {
    const { row, steps, path, rival, byLesson } = shown;
    const at = path.indexOf(node);
    const [isLast, role] = [at === path.length - 1, roleOf(at, path.length, byLesson)];
    chosen = isLast ? null : node.example.id;
    const context = { row, step: steps[at], role, rival: isLast && rival };
    fill(inspector, inspect(model.about, node, context));
    for (const each of walk.querySelectorAll("button"))
      each.ariaPressed = String(Number(each.value) === at);
  }

  const footer = h("footer.row.apart", walk, map.zooms);
  const explorer = h("div.explorer", h("div", map.element, footer), inspector);
  const element = card("The walk through the tree", { hint, tools }, explorer);
  const options = () => ({ top: clamp(model.about.trees, FEWEST, MOST) });
  return { element, options, prepare, show };
}

const endsAtLesson = ({ lessons }, steps) =>
  lessons.some(({ id }) => id === steps.at(-1).example.id);

function roleOf(at, steps, byLesson) {
  if (at < 0) return "Not on this walk";
  if (byLesson && at === steps - 1) return "The lesson that decided";
  return at === steps - (byLesson ? 2 : 1) ? "Where the walk ended" : "On the way";
}

/** Only the rule that was followed for this row. */
function rule(about, explanation, steps) {
  const { nearest, prediction, lessons } = explanation;
  if (endsAtLesson(explanation, steps) && steps.length > 1)
    return `The walk ended at ${label(about, steps.at(-2).label)}, and then the lessons’ vote decided. The one that counted most ends the path.`;
  if (lessons.length)
    return "The answer takes in both the walks and the vote of the lessons above.";
  if (nearest.length === 1)
    return "The walk moves on while a child is nearer, and the last node answers.";
  if (!about.classes) return `The answer is a weighted mean over ${count(nearest.length, "tree")}.`;
  const agreeing = nearest.filter((each) => each.label === prediction).length;
  return `${agreeing} of ${count(nearest.length, "tree")} end at ${label(about, prediction)}.`;
}

function stepsOf(about, steps, onchoose) {
  const skipped = Math.max(0, steps.length - MOST_STEPS);
  const items = steps.slice(skipped).map(({ label: said, distance, example }, offset) => {
    const picture = "row" in example && thumbnailOf(about, example.row);
    const words = h("span", tag(about, said), h("small.muted", `${number(distance)} away`));
    const at = skipped + offset;
    return h("li.row", h("button.row", { value: at, onclick: () => onchoose(at) }, picture, words));
  });
  return [skipped > 0 && h("li.muted", count(skipped, "step")), items];
}

function colouring({ classes }, { nodes }) {
  if (classes) {
    const colours = new Map(classes.map((each, at) => [each, classColour(at)]));
    return (value) => colours.get(value) ?? classColour(-1);
  }
  const first = (value) => [value].flat()[0];
  const place = scaleOf(nodes.map((node) => first(node.label)));
  return (value) => rampColour(place(first(value)));
}
