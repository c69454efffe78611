// The least change to a row that would get another answer, in the columns that the user allows.

import { numberField, typedNumber } from "../inputs/numbers.js";
import { tag } from "../parts/colours.js";
import { button, card, fill, h } from "../parts/dom.js";
import { cell, chance } from "../parts/format.js";
import { isEncoded } from "../parts/rows.js";
import { live } from "../state/live.js";

const MOST_COLUMNS = 60;

/** Null for a model that has none. Call `edited` when the row changes, and `answered` after. */
export function counterfactual(model, input, tryRow) {
  const { classes, targets, columns } = model.about;
  const names = columns.filter((each) => !isEncoded(each)).map(({ name }) => name);
  if (!names.length || names.length > MOST_COLUMNS) return null;
  const allowed = model.work.changeable;
  const found = h("div.found", { "aria-live": "polite" });
  const searching = live(model, [found], search, show);
  const goal = !classes && numberField({ onchange: searching.update }, "the goal", true).control;
  // The goal is read once for each text, since reading it may ask a question.
  let read = {};
  const boxes = names.map((name) => {
    const onchange = ({ target }) => (
      allowed[target.checked ? "add" : "delete"](name),
      searching.update()
    );
    return h(
      "label.check",
      h("input", {
        type: "checkbox",
        "aria-label": `${name} may change`,
        checked: allowed.has(name),
        onchange,
      }),
      name,
    );
  });

  async function search(signal) {
    const [row, change] = [input.row(), names.filter((name) => allowed.has(name))];
    const text = goal ? goal.value.trim() : null;
    if (!row || !change.length || text === "") return {};
    if (text && text !== read.text) read = { text, value: await typedNumber(model, text) };
    if (read.value === null) return {};
    const { explanations } = await model.call("POST", "/explain", {
      json: { rows: [row], change, goal: read.value, top: 0 },
      signal,
    });
    return { row, other: explanations[0].counterfactual };
  }

  function show({ row, other }) {
    if (!row) return fill(found);
    if (!other)
      return fill(
        found,
        h("p.muted", "No change was found in these columns, within what training saw."),
      );
    const changes = Object.entries(other.changes).map(([name, value]) =>
      h("span.chip", h("span.clip", name), ` ${cell(row[name])} → `, h("b.clip", cell(value))),
    );
    fill(
      found,
      h(
        "p.side",
        "With",
        changes,
        "the answer is",
        h("b", tag(model.about, other.prediction)),
        classes && `at ${chance(other.probability)}`,
      ),
      button("", "Try that row", () => tryRow({ ...row, ...other.changes })),
    );
  }

  const hint = "Tick the columns that may change.";
  const element = card(
    "What would change the answer",
    { hint },
    h("div.checks", boxes),
    goal && h("label.inline", `Wanted ${targets[0]}`, goal),
    searching.notice,
    found,
  );
  element.hidden = true;
  return {
    element,
    edited: searching.soon,
    answered(predicted) {
      const wasHidden = element.hidden;
      element.hidden = !predicted;
      if (wasHidden && predicted) searching.update();
    },
  };
}
