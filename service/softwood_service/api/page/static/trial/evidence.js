// What an answer rests on, for every kind of model: words, lessons and the nearest examples.

import { tag } from "../parts/colours.js";
import { card, fill, h } from "../parts/dom.js";
import { number, percent } from "../parts/format.js";
import { cellsOf, previewOf } from "../parts/rows.js";
import { live } from "../state/live.js";

const SHOWN = 5;
const CELLS_SHOWN = 8;
const CHARACTERS_AFTER = 300;

export function wordsCard(about, { words, target, prediction }, row) {
  if (!words?.length) return null;
  const largest = Math.max(...words.map(({ weight }) => Math.abs(weight))) || 1;
  const cells = cellsOf(about, row);
  const texts = about.columns.map(({ name }, at) => {
    const own = words.filter(({ column }) => column === name);
    return own.length > 0 && h("p.text", { dir: "auto" }, marked(cells[at], own, largest));
  });
  const subject = h("b", String(target ?? (about.classes ? prediction : about.targets[0])));
  const [up, down] = about.classes
    ? ["speak for ", " speak against it."]
    : ["raise ", " lower it."];
  const hint = [h("mark.up", "These"), ` ${up}`, subject, ", and ", h("mark.down", "these"), down];
  return card("The words that mattered", { hint }, texts);
}

/** Offsets count code points, where JavaScript's strings count halves of some. */
function marked(text, words, largest) {
  const letters = Array.from(text);
  const part = (from, to) => letters.slice(from, to).join("");
  let reached = 0;
  const pieces = words
    .toSorted((one, other) => one.start - other.start)
    .map(({ start, end, weight }) => {
      const before = part(reached, start);
      const attributes = { "--strength": Math.abs(weight) / largest, title: number(weight) };
      reached = end;
      return [before, h(weight > 0 ? "mark.up" : "mark.down", attributes, part(start, end))];
    });
  const cut = letters.length > reached + CHARACTERS_AFTER;
  return [pieces, part(reached, reached + CHARACTERS_AFTER), cut && "…"];
}

export function lessonsCard(about, { lessons }) {
  if (!lessons?.length) return null;
  const lines = lessons
    .slice(0, SHOWN)
    .map((each) => line(about, each, `${percent(each.share)} of the vote`));
  return card(
    "Lessons that voted",
    { hint: "Nearby lessons vote, and correct what the model would have said as it was trained." },
    h("ul.cases", lines),
    lessons.length > SHOWN && h("p.note", "Others have smaller shares."),
  );
}

/** Text and photos only: a table's nearest row is set beside the user's in the tree. */
export function nearestCard(about, { similar }) {
  if (!similar?.length) return null;
  const lines = similar
    .slice(0, SHOWN)
    .map((each) => line(about, each, `${number(each.distance)} away`));
  return card(
    "Nearest examples",
    { hint: "Among the training rows that the model keeps" },
    h("ul.cases", lines),
  );
}

/** For a forest of a table. The search is made only while this is open. Gives {element, edited}. */
export function comparables(model, input) {
  const list = h("ul.cases");
  const json = () => ({ rows: [input.row()], k: SHOWN });
  const load = async (signal) =>
    element.open && (await model.call("POST", "/neighbours", { json: json(), signal }));
  const draw = (reply) =>
    fill(
      list,
      reply &&
        reply.neighbours[0].map((each) =>
          line(model.about, { ...each, ...each.example }, `${number(each.distance)} away`),
        ),
    );
  const { notice, update, soon } = live(model, [list], load, draw);
  const element = h(
    "details.card",
    { ontoggle: update },
    h("summary", "Comparable training rows"),
    notice,
    list,
  );
  return { element, edited: soon };
}

function line(about, example, figure) {
  const hidden = h("p.note", "Its row is shown only to someone who may teach.");
  return h(
    "li",
    { title: `Example ${example.id}` },
    "row" in example ? previewOf(about, example.row, CELLS_SHOWN) : hidden,
    h("div.said", h("b", tag(about, example.label)), h("span.note", figure)),
  );
}
