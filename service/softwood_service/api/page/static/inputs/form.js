// A form made from a table model's columns. An empty field is a missing value.

import { datalist, h } from "../parts/dom.js";
import { cellsOf, isText } from "../parts/rows.js";
import { byName } from "./labels.js";
import { numberField, ownNumber } from "./numbers.js";
import { rounded, stepOf } from "./samples.js";

const MOST_IN_A_LIST = 50;
const MOST_SUGGESTED = 2000;
const SEARCH_FROM = 15;
const FIND = "Find a column";

/**
 * Gives {element, row(), load(row), flag(warnings)}, and calls `onchange` after each edit.
 * The row is null while a model of text alone has been given none.
 */
export function rowForm(about, onchange) {
  const { columns } = about;
  const fields = columns.map((column, at) => fieldOf(column, `column-${at}`));
  const search = h("input", { type: "search", "aria-label": FIND, placeholder: FIND });
  search.addEventListener("input", () => {
    const wanted = search.value.trim().toLowerCase();
    for (const { element, name } of fields) element.hidden = !name.toLowerCase().includes(wanted);
  });
  // A row that was typed for another version may lack some of this one's columns.
  const load = (row) =>
    cellsOf(about, row).forEach((value, at) =>
      fields[at].set(String((value === undefined ? columns[at].typical : value) ?? "")),
    );

  function row() {
    if (columns.every(isText) && fields.every(({ get }) => get() === null)) return null;
    return Object.fromEntries(fields.map(({ name, get }) => [name, get()]));
  }

  function flag(warnings) {
    const doubted = warnings.map(({ column }) => column);
    for (const { element, name } of fields)
      element.classList.toggle("doubted", doubted.includes(name));
  }

  load({});
  const elements = fields.map(({ element }) => element);
  const all = h("div.fields.stack", { oninput: onchange }, elements);
  return { element: [columns.length >= SEARCH_FROM && search, all], row, load, flag };
}

function fieldOf(column, id) {
  const listed = column.categories?.length <= MOST_IN_A_LIST;
  const make = listed ? list : ({ number: amount, text: passage }[column.type] ?? line);
  const { control, extra, set = (value) => (control.value = value) } = make(column, id);
  const label = h("label.clip", { for: id, title: column.name }, column.name);

  // A number that is written in any other way than the page's own goes as text, for the server to read.
  function get() {
    const written = control.value.trim();
    return (column.type === "number" ? ownNumber(written) : null) ?? (written || null);
  }

  return { element: h("div.field", label, control, extra), name: column.name, get, set };
}

function list({ categories }, id) {
  const option = (value) => h("option", { value }, value);
  const sorted = categories.map(String).sort(byName);
  const control = h("select", { id }, sorted.map(option), h("option", { value: "" }, "missing"));
  const set = (value) => {
    if (![...control.options].some((each) => each.value === value)) control.append(option(value));
    control.value = value;
  };
  return { control, set };
}

function line({ categories }, id) {
  const list = categories && `${id}-list`;
  const control = h("input", { id, list, placeholder: "missing", autocomplete: "off" });
  return { control, extra: list && datalist(list, categories.slice(0, MOST_SUGGESTED)) };
}

const passage = (_, id) => ({
  control: h("textarea", { id, rows: 4, dir: "auto", placeholder: "Type or paste a text" }),
});

function amount(column, id) {
  const { low, high } = column;
  const { control, sign } = numberField({ id, placeholder: "missing" }, column.name, low < 0);
  if (!(high > low)) return { control, extra: sign };
  // The slider only repeats the field, which takes the arrow keys itself.
  const range = { type: "range", min: low, max: high, step: "any" };
  const slider = h("input", { ...range, tabindex: -1, "aria-hidden": "true" });
  const step = stepOf(column);
  const follow = () => (slider.value = ownNumber(control.value) ?? slider.value);
  const put = (value) => ((control.value = value), follow());
  slider.addEventListener("input", () => put(rounded(slider.valueAsNumber, step)));
  control.addEventListener("input", follow);
  control.addEventListener("keydown", (event) => {
    const steps = { ArrowUp: 1, ArrowDown: -1 }[event.key] * (event.shiftKey ? 10 : 1);
    const value = Number(control.value || column.typical) + steps * step;
    if (Number.isNaN(value)) return;
    event.preventDefault();
    put(rounded(value, step));
    control.dispatchEvent(new Event("input", { bubbles: true }));
  });
  return { control, extra: [sign, slider], set: put };
}
