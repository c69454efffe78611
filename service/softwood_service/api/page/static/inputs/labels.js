// Giving a label: a class from the list, a new class, or a number for each target.

import { ask } from "../parts/dialog.js";
import { fill, h } from "../parts/dom.js";
import { numberField, readNumber, requireClear } from "./numbers.js";

const MOST_OFFERED = 3;

/** The classes that may be answered and taught. */
export function liveClasses({ classes, retired = [] }) {
  return (classes ?? []).filter((each) => !retired.includes(each));
}

/** A name without its case, accents, spaces and punctuation. */
export const folded = (name) =>
  String(name)
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\p{M}\p{P}\s]/gu, "");

/**
 * The label that a typed name stands for, as {label, isNew}. A new name that is close to a class is
 * put to the user, and then the result may be null.
 */
export async function settleLabel(classes, typed) {
  const name = typed.trim();
  const same = classes.find((each) => String(each) === name);
  if (same !== undefined) return { label: same, isNew: false };
  const close = classes
    .filter((each) => areClose(folded(each), folded(name)))
    .slice(0, MOST_OFFERED);
  const fresh = { label: name, isNew: true };
  if (!close.length) return fresh;
  return ask(
    `Did you mean “${close[0]}”?`,
    h("p.muted", `“${name}” is not a class yet. Two names for one thing split its examples.`),
    [
      ...close.map((label, at) => [
        { label, isNew: false },
        `Use “${label}”`,
        at ? "" : ".primary",
      ]),
      [fresh, `Make the class “${name}”`],
    ],
  );
}

/** Within one slip of the fingers, or two in a long name. Short names differ on purpose. */
function areClose(one, other) {
  const shorter = Math.min(one.length, other.length);
  const slips = shorter < 3 ? 0 : shorter < 9 ? 1 : 2;
  return Math.abs(one.length - other.length) <= slips && editDistance(one, other) <= slips;
}

/** Insertions, deletions, substitutions, and swaps of two neighbours. */
function editDistance(one, other) {
  const table = [Array.from({ length: other.length + 1 }, (_, at) => at)];
  for (let i = 1; i <= one.length; i++) {
    table[i] = [i];
    for (let j = 1; j <= other.length; j++) {
      const swapped = i > 1 && j > 1 && one[i - 1] === other[j - 2] && one[i - 2] === other[j - 1];
      table[i][j] = Math.min(
        table[i - 1][j] + 1,
        table[i][j - 1] + 1,
        table[i - 1][j - 1] + (one[i - 1] !== other[j - 1]),
        swapped ? table[i - 2][j - 2] + 1 : Infinity,
      );
    }
  }
  return table[one.length][other.length];
}

/** A list, so that a typing error cannot make a new class. `read` is as `settleLabel`. */
export function classField(model, id) {
  const name = h("input", { "aria-label": "Name of the new class", placeholder: "its name" });
  const select = h("select", { id, required: true, onchange: reveal });
  let classes = null;

  function reveal() {
    name.required = select.value === "new";
    name.hidden = !name.required;
  }

  model.watch((about) => {
    const latest = liveClasses(about).toSorted(byName);
    if (JSON.stringify(latest) === JSON.stringify(classes)) return;
    const chosen = name.required ? name.value.trim() : classes?.[select.value];
    const wantsNew = !latest.length || (name.required && !latest.includes(chosen));
    classes = latest;
    fill(
      select,
      h("option", { value: "" }, "choose…"),
      classes.map((each, at) =>
        h("option", { value: at, selected: each === chosen }, String(each)),
      ),
      h("option", { value: "new", selected: wantsNew }, "a new class…"),
    );
    reveal();
  });

  const read = async () =>
    name.required
      ? settleLabel(classes, name.value)
      : { label: classes[select.value], isNew: false };
  return { element: [select, name], read };
}

export function targetFields(targets, id) {
  const fields = targets.map((target, at) =>
    numberField(
      { id: at === 0 && id, "aria-label": at > 0 && target, required: true, placeholder: target },
      target,
      true,
    ),
  );

  async function read() {
    const numbers = fields.map(({ control: { value } }, at) => {
      requireClear(targets[at], value);
      if (readNumber(value) === null) throw new Error(`“${value}” is not a number`);
      return readNumber(value);
    });
    return { label: numbers.length > 1 ? numbers : numbers[0], isNew: false };
  }

  return { element: fields.map(({ control, sign }) => [control, sign]), read };
}

export const byName = (one, other) =>
  String(one).localeCompare(String(other), "en", { numeric: true });
