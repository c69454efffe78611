// The least change to a row that would get another answer, in the columns that the user allows.

import { numberField, typedNumber } from "../inputs/numbers.js";
import { tag } from "../parts/colours.js";
import { button, card, checkbox, fill, h } from "../parts/dom.js";
import { cell, chance } from "../parts/format.js";
import { chip, isEncoded } from "../parts/rows.js";
import { live } from "../state/live.js";

/** As many as the server lets a request name. */
const MOST_COLUMNS = 200;

/** Null for a model that has none. Call `edited` when the row changes, and `answered` after. */
export function counterfactual(model, input, tryRow) {
  const { classes, targets, columns } = model.about;
  const names = columns.filter((each) => !isEncoded(each)).map(({ name }) => name);
  if (!names.length || names.length > MOST_COLUMNS) return null;
  const allowed = model.work.changeable;
  const found = h("div.row.apart", { "aria-live": "polite" });
  const searching = live(model, [found], search, show);
  const goal = !classes && numberField({ onchange: searching.update }, "the goal", true).control;
  // The goal is read once for each text, since reading it may ask a question.
  let read = {};
  const boxes = names.map((name) => {
    const onchange = ({ target }) => {
      allowed[target.checked ? "add" : "delete"](name);
      searching.update();
    };
    const attributes = { "aria-label": `${name} may change`, checked: allowed.has(name), onchange };
    return checkbox(name, attributes);
  });

  async function search(signal) {
    const [row, change] = [input.row(), names.filter((name) => allowed.has(name))];
    const text = goal ? goal.value.trim() : null;
    if (!row || !change.length || text === "") return {};
    if (text && text !== read.text) read = { text, value: await typedNumber(model, text) };
    if (read.value === null) return {};
    const json = { rows: [row], change, goal: read.value, top: 0 };
    const { explanations } = await model.call("POST", "/explain", { json, signal });
    return { row, other: explanations[0].counterfactual };
  }

  function show({ row, other }) {
    const none = "No change was found in these columns, within what training saw.";
    if (!other) return fill(found, row && h("p.muted", none));
    const changes = Object.entries(other.changes).map(([name, value]) =>
      chip(`${name} ${cell(row[name])} →`, value),
    );
    const answer = [
      h("b", tag(model.about, other.prediction)),
      classes && `at ${chance(other.probability)}`,
    ];
    const again = button("", "Try that row", () => tryRow({ ...row, ...other.changes }));
    fill(found, h("p.row", "With", changes, "the answer is", answer), again);
  }

  function answered(predicted) {
    const wasHidden = element.hidden;
    element.hidden = !predicted;
    if (wasHidden && predicted) searching.update();
  }

  const hint = "Tick the columns that may change.";
  const fields = [
    h("div.row.changeable", boxes),
    goal && h("label.row", `Wanted ${targets[0]}`, goal),
  ];
  const element = card("What would change the answer", { hint }, fields, searching.notice, found);
  element.hidden = true;
  return { element, edited: searching.soon, answered };
}
