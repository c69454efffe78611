// A form made from a table model's columns. An empty field is a missing value.

import { h } from "../dom.js";
import { cellsOf } from "../rows.js";
import { rounded, stepOf } from "./samples.js";

const MOST_IN_A_LIST = 50;
const MOST_SUGGESTED = 2000;
const SEARCH_FROM = 15;

/** Gives {element, row(), load(row)}, and calls `onchange` after each edit. */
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
  const load = (row) =>
    cellsOf(about, row).forEach((value, at) => fields[at].set(String(value ?? "")));
  load(columns.map(({ typical }) => typical));
  return {
    element: [
      search,
      h(
        "div.fields",
        { oninput: onchange },
        fields.map(({ element }) => element),
      ),
    ],
    row: () => Object.fromEntries(columns.map(({ name }, at) => [name, fields[at].get()])),
    load,
  };
}

function fieldOf(column, id) {
  const listed = column.type === "category" && column.categories.length <= MOST_IN_A_LIST;
  const { control, extra, set } = (listed ? list : column.type === "number" ? amount : text)(
    column,
    id,
  );
  const label = h("label.clip", { for: id, title: column.name }, column.name);

  // What is not plainly a number goes as text: the server knows decimal commas, and says what is wrong.
  function get() {
    const written = control.value.trim();
    const isNumber =
      column.type === "number" && String(Number(written)) === written && isFinite(written);
    return isNumber ? Number(written) : written || null;
  }

  return { element: h("div.field", label, control, extra), get, set };
}

function list({ categories }, id) {
  const option = (value) => h("option", { value }, value);
  const sorted = categories.toSorted((one, other) =>
    one.localeCompare(other, "en", { numeric: true }),
  );
  const control = h("select", { id }, sorted.map(option), h("option", { value: "" }, "missing"));
  const set = (value) => {
    if (![...control.options].some((each) => each.value === value)) control.append(option(value));
    control.value = value;
  };
  return { control, set };
}

function text({ categories }, id) {
  const control = h("input", {
    id,
    list: categories && `${id}-list`,
    placeholder: "missing",
    autocomplete: "off",
  });
  const options = categories?.slice(0, MOST_SUGGESTED).map((value) => h("option", { value }));
  const extra = options && h("datalist", { id: `${id}-list` }, options);
  return { control, extra, set: (value) => (control.value = value) };
}

function amount(column, id) {
  const { low, high } = column;
  const { control, set } = text(column, id);
  control.classList.add("figure");
  if (!(high > low)) return { control, set };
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
    slider.value = control.value;
    slider.style.setProperty("--share", control.value ? (slider.value - low) / (high - low) : 0);
  };
  const put = (value) => (set(value), follow());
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
  return { control, extra: slider, set: put };
}
