// Giving a label: a class from the list, a new class, or a number for each target.

import { ask } from "../parts/dialog.js";
import { fill, h } from "../parts/dom.js";
import { numberField, typedNumber } from "./numbers.js";

const MOST_OFFERED = 3;

/** The classes that may be answered and taught. */
export function liveClasses({ classes, retired = [] }) {
  return (classes ?? []).filter((each) => !retired.includes(each));
}

/** A name's words, without their case, accents and punctuation. */
export const wordsOf = (name) =>
  String(name)
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .match(/[^\p{P}\s]+/gu) ?? [];

const folded = (name) => wordsOf(name).join("");

/** The classes that hold every typed word, shortest first, and then those that nearly do. */
export function matching(classes, typed) {
  const words = wordsOf(typed);
  const rank = (label) => (String(label) === typed ? 0 : String(label).length);
  const holds = (label, word) => folded(label).includes(word);
  const nearly = (label, word) =>
    holds(label, word) || [folded(label), ...wordsOf(label)].some((own) => areClose(own, word));
  const sorted = classes.toSorted((one, other) => rank(one) - rank(other));
  const passing = (test) => sorted.filter((label) => words.every((word) => test(label, word)));
  return [...new Set([...passing(holds), ...passing(nearly)])];
}

/**
 * The label that a name stands for, as {label, isNew}, where the user means to give a new one. If it
 * is close to one of `classes`, this is as `confirmLabel`.
 */
export async function settleLabel(about, typed, classes = liveClasses(about)) {
  const name = typed.trim();
  const same = classes.find((each) => String(each) === name);
  if (same !== undefined) return { label: same, isNew: false };
  const close = classes.filter((each) => areClose(folded(each), folded(name)));
  const isTaken = Object.hasOwn(about.renamed, name) || isRetired(about, name);
  return close.length || isTaken ? confirmLabel(about, name, close) : { label: name, isNew: true };
}

/** Ask whether to make a class, or use one of the `close` ones. Null if the user cancels. */
export async function confirmLabel(about, name, close) {
  const now = Object.hasOwn(about.renamed, name) ? about.renamed[name] : name;
  if (isRetired(about, now))
    throw new Error(`the class “${now}” is retired; restore it under “Taught examples” first`);
  const use = (label, at) => [{ label, isNew: false }, `Use “${label}”`, at ? "" : ".primary"];
  if (now !== name)
    return ask(`Did you mean “${now}”?`, `“${name}” is a former name of it.`, [use(now)]);
  const make = `Make the class “${name}”`;
  return ask(
    close.length ? `Did you mean “${close[0]}”?` : `${make}?`,
    `“${name}” is not a class yet. Two names for one thing split its examples.`,
    [...close.slice(0, MOST_OFFERED).map(use), [{ label: name, isNew: true }, make]],
  );
}

const isRetired = ({ retired }, name) => retired.map(String).includes(String(name));

/** Within one slip of the fingers, or two in a long name. Short names differ on purpose. */
function areClose(one, other) {
  const shorter = Math.min(one.length, other.length);
  const slips = shorter < 3 ? 0 : shorter < 9 ? 1 : 2;
  if (Math.abs(one.length - other.length) > slips) return false;
  // A letter that is added, lost, wrong or swapped is mended by leaving one out of each name.
  const shortened = new Set(withoutLetters(one, slips));
  return withoutLetters(other, slips).some((each) => shortened.has(each));
}

/** The text, and all that is left of it after losing up to `most` letters. */
function withoutLetters(text, most) {
  if (!most) return [text];
  const without = (_, at) => withoutLetters(text.slice(0, at) + text.slice(at + 1), most - 1);
  return [text, ...text.split("").flatMap(without)];
}

/** A list, so that a typing error cannot make a new class. `read` is as `settleLabel`. */
export function classField(model, id) {
  const name = h("input", { "aria-label": "Name of the new class", placeholder: "its name" });
  const select = h("select", { id, required: true, onchange: reveal });
  let classes = [];

  function reveal() {
    name.required = select.value === "new";
    name.hidden = !name.required;
  }

  model.watch((about) => {
    const chosen = name.required ? name.value.trim() : classes[select.value];
    classes = liveClasses(about).toSorted(byName);
    const option = (text, value) => h("option", { value }, String(text));
    fill(select, option("choose…", ""), classes.map(option), option("a new class…", "new"));
    const otherwise = name.required || !classes.length ? "new" : "";
    select.value = classes.includes(chosen) ? classes.indexOf(chosen) : otherwise;
    reveal();
  });

  const read = async () =>
    name.required
      ? settleLabel(model.about, name.value)
      : { label: classes[select.value], isNew: false };
  return { element: [select, name], read };
}

/** A field for each target of a regression. `read` is as `settleLabel`. */
export function targetFields(model, id) {
  const { targets } = model.about;
  const fields = targets.map((target, at) => {
    const naming = at ? { "aria-label": target } : { id };
    return numberField({ ...naming, required: true, placeholder: target }, target, true);
  });
  const controls = fields.map(({ control }) => control);

  async function read() {
    const numbers = [];
    for (const text of controls.map(({ value }) => value.trim())) {
      numbers.push(await typedNumber(model, text));
      if (numbers.includes(null)) return null;
    }
    return { label: numbers.length > 1 ? numbers : numbers[0], isNew: false };
  }

  return { element: fields.map(({ control, sign }) => [control, sign]), controls, read };
}

export const byName = (one, other) =>
  String(one).localeCompare(String(other), "en", { numeric: true });
