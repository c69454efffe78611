// A form made from a table model's columns. An empty field is a missing value.

import { h } from "../parts/dom.js";
import { cellsOf, isText } from "../parts/rows.js";
import { byName } from "./labels.js";
import { numberField, ownNumber } from "./numbers.js";
import { rounded, stepOf } from "./samples.js";

const MOST_IN_A_LIST = 50;
const MOST_SUGGESTED = 2000;
const SEARCH_FROM = 15;

/**
 * Gives {element, row(), load(row), flag(warnings)}, and calls `onchange` after each edit.
 * The row is null while a model of text alone has been given none.
 */
export function rowForm(about, onchange) {
  const { columns } = about;
  const fields = columns.map((column, at) => fieldOf(column, `column-${at}`));
  const narrow = ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    fields.forEach(
      ({ element }, at) => (element.hidden = !columns[at].name.toLowerCase().includes(wanted)),
    );
  };
  const search =
    columns.length >= SEARCH_FROM &&
    h("input", {
      type: "search",
      "aria-label": "Find a column",
      placeholder: "Find a column",
      oninput: narrow,
    });
  // A row that was typed for another version may lack some of this one's columns.
  const load = (row) =>
    cellsOf(about, row).forEach((value, at) =>
      fields[at].set(String((value === undefined ? columns[at].typical : value) ?? "")),
    );

  function row() {
    const cells = fields.map(({ get }) => get());
    if (columns.every(isText) && cells.every((each) => each === null)) return null;
    return Object.fromEntries(columns.map(({ name }, at) => [name, cells[at]]));
  }

  function flag(warnings) {
    for (const [at, { element }] of fields.entries())
      element.classList.toggle(
        "doubted",
        warnings.some(({ column }) => column === columns[at].name),
      );
  }

  load({});
  const all = h(
    "div.fields",
    { oninput: onchange },
    fields.map(({ element }) => element),
  );
  return { element: [search, all], row, load, flag };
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

  return { element: h("div.field", label, control, extra), control, get, set };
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
  const control = h("input", {
    id,
    list: categories && `${id}-list`,
    placeholder: "missing",
    autocomplete: "off",
  });
  const options = categories?.slice(0, MOST_SUGGESTED).map((value) => h("option", { value }));
  const extra = options && h("datalist", { id: `${id}-list` }, options);
  return { control, extra };
}

const passage = (_, id) => ({
  control: h("textarea", { id, rows: 4, dir: "auto", placeholder: "Type or paste a text" }),
});

function amount(column, id) {
  const { low, high } = column;
  const { control, sign } = numberField({ id, placeholder: "missing" }, column.name, low < 0);
  if (!(high > low)) return { control, extra: sign };
  // The slider only repeats the field, which takes the arrow keys itself.
  const slider = h("input", {
    type: "range",
    min: low,
    max: high,
    step: "any",
    tabindex: -1,
    "aria-hidden": "true",
  });
  const step = stepOf(column);
  const follow = () => {
    slider.value = ownNumber(control.value) ?? slider.value;
    slider.style.setProperty("--share", (slider.value - low) / (high - low));
  };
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
