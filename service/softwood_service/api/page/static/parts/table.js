// Tables of rows, and the buttons that turn their pages.

import { button, h } from "./dom.js";
import { cell } from "./format.js";
import { cellsOf, isText, takesPictures, thumbnailOf } from "./rows.js";

export const COLUMNS_SHOWN = 40;

/**
 * It scrolls sideways by itself, also from the keyboard, so that the page never has to. If it
 * `stacks`, each line is a paragraph on a phone, where cells are titled by their `data-name`.
 */
export function table(label, heads, lines, { stacks } = {}) {
  const body = h(
    "tbody",
    lines.map((cells) => h("tr", cells)),
  );
  const inner = h("table", { "aria-label": label }, h("thead", h("tr", heads)), body);
  return h(stacks ? "div.scroll.stacked" : "div.scroll", { tabindex: 0, role: "group" }, inner);
}

export function rowHeads(about) {
  const { columns } = about;
  if (takesPictures(about)) return h("th", "Picture");
  const heads = columns
    .slice(0, COLUMNS_SHOWN)
    .map(({ name, type }) => h(type === "number" ? "th.figure" : "th", name));
  return [
    heads,
    columns.length > COLUMNS_SHOWN && h("th", `and ${columns.length - COLUMNS_SHOWN} more`),
  ];
}

export function rowCells(about, row) {
  const { columns } = about;
  if (takesPictures(about)) return h("td", thumbnailOf(about, row));
  const cells = cellsOf(about, row)
    .slice(0, COLUMNS_SHOWN)
    .map((value, at) => {
      if (isText(columns[at])) return h("td.text", { title: cell(value) }, h("bdi", cell(value)));
      const kind =
        (columns[at].type === "number" ? ".figure" : "") + (value === null ? ".muted" : "");
      return h(`td${kind}`, { "data-name": columns[at].name }, cell(value));
    });
  return [cells, columns.length > COLUMNS_SHOWN && h("td.muted", "…")];
}

/** `onturn(page)` is asked for a page of `size` items, counting from 0, and then calls `show`. */
export function pager(size, onturn) {
  let [current, last] = [0, 0];
  const turn = (page) => {
    const wanted = Math.min(Math.max(page, 0), last);
    field.value = wanted + 1;
    if (wanted !== current) onturn(wanted);
  };
  const step = (text, name, to) =>
    button(".step", text, () => turn(to()), { "aria-label": name, title: name });
  const back = [step("«", "First", () => 0), step("‹", "Previous", () => current - 1)];
  const on = [step("›", "Next", () => current + 1), step("»", "Last", () => last)];
  const onchange = () => turn((parseInt(field.value) || current + 1) - 1);
  const field = h("input.figure", { "aria-label": "Page", inputmode: "numeric", onchange });
  const place = h("span.muted.figure", { role: "status" });
  const element = h("div.buttons.pager", { hidden: true }, place, back, field, on);

  function show(page, total) {
    [current, last] = [page, lastPage(total, size)];
    for (const each of back) each.ariaDisabled = String(page === 0);
    for (const each of on) each.ariaDisabled = String(page >= last);
    if (document.activeElement !== field) field.value = page + 1;
    const [from, to, all] = [page * size + 1, Math.min((page + 1) * size, total), total].map(
      (each) => each.toLocaleString("en"),
    );
    place.textContent = `${from}–${to} of ${all}`;
    element.hidden = last === 0;
  }

  return { element, show };
}

export const lastPage = (total, size) => Math.max(0, Math.ceil(total / size) - 1);
