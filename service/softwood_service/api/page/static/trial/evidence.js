// What an answer rests on, for every kind of model: words, lessons and the nearest examples.

import { tag } from "../parts/colours.js";
import { card, fill, folded, h } from "../parts/dom.js";
import { cell, number, percent } from "../parts/format.js";
import { caseList, cellsOf } from "../parts/rows.js";
import { COLUMNS_SHOWN, table } from "../parts/table.js";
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
  const hint = "Nearby lessons vote, and correct what the model would have said as it was trained.";
  const more = lessons.length > SHOWN && h("p.note", "Others have smaller shares.");
  return card("Lessons that voted", { hint }, examples(about, lessons), more);
}

/** Text and photos only: a table's nearest row is set beside the user's in the tree. */
export function nearestCard(about, { similar }) {
  const hint = "Among the training rows that the model keeps";
  return similar?.length > 0 && card("Nearest examples", { hint }, examples(about, similar));
}

/** For a forest of a table. The search is made only while this is open. Gives {element, edited}. */
export function comparables(model, input) {
  const list = h("div");

  async function load(signal) {
    if (!element.open) return null;
    const json = { rows: [input.row()], k: SHOWN };
    const { neighbours } = await model.call("POST", "/neighbours", { json, signal });
    return [json.rows[0], neighbours[0]];
  }

  const draw = (found) => fill(list, found && compared(model.about, ...found));
  const { notice, update, soon } = live(model, [list], load, draw);
  const element = folded("Comparable training rows", notice, list);
  element.addEventListener("toggle", update);
  return { element, edited: soon };
}

/** The server gives each row's most important columns first. */
function compared(about, row, found) {
  const names = Object.keys(found.find(({ example }) => example.row)?.example.row ?? {});
  const own = { example: { row } };
  const cellOf = (name) => (each) => each.example.row && cell(each.example.row[name]);
  const columns = [
    [
      about.targets.join(", "),
      (each) => (each === own ? "This row" : tag(about, each.label)),
      "th.strong",
    ],
    ["Distance", (each) => each !== own && number(each.distance), "td.figure.muted"],
    ...names.slice(0, COLUMNS_SHOWN).map((name) => [name, cellOf(name)]),
  ];
  const hidden =
    !names.length &&
    h(
      "p.note",
      "Their cells are shown only to someone who may teach, and only if the model keeps them.",
    );
  return [table("Comparable training rows", [own, ...found], columns), hidden];
}

/** Lessons with their shares, or training rows with their distances. */
function examples(about, found) {
  const cases = found.slice(0, SHOWN).map(({ id, row, label, share, distance }) => {
    const note = share ? `${percent(share)} of the vote` : `${number(distance)} away`;
    return { id, row, label: tag(about, label), note };
  });
  return caseList(about, cases, CELLS_SHOWN);
}
