// Tables of rows, and the buttons that turn their pages.

import { button, h } from "../dom.js";
import { cell } from "../format.js";
import { cellsOf, pictureOf } from "../rows.js";

const COLUMNS_SHOWN = 40;

/** It scrolls sideways by itself, also from the keyboard, so that the page never has to. */
export function table(label, heads, lines) {
  const body = h(
    "tbody",
    lines.map((cells) => h("tr", cells)),
  );
  const inner = h("table", { "aria-label": label }, h("thead", h("tr", heads)), body);
  return h("div.scroll", { tabindex: 0, role: "group" }, inner);
}

export function rowHeads({ image, columns }) {
  if (image) return h("th", "Picture");
  const heads = columns
    .slice(0, COLUMNS_SHOWN)
    .map(({ name, type }) => h(type === "number" ? "th.figure" : "th", name));
  return [
    heads,
    columns.length > COLUMNS_SHOWN && h("th", `and ${columns.length - COLUMNS_SHOWN} more`),
  ];
}

export function rowCells(about, row) {
  const { image, columns } = about;
  if (image) return h("td", pictureOf(image, row));
  const cells = cellsOf(about, row)
    .slice(0, COLUMNS_SHOWN)
    .map((value, at) => {
      const kind =
        (columns[at].type === "number" ? ".figure" : "") + (value === null ? ".muted" : "");
      return h(`td${kind}`, cell(value));
    });
  return [cells, columns.length > COLUMNS_SHOWN && h("td.muted", "…")];
}

/** `onturn(page)` is asked for a page, counting from 0, and calls `show` once it has it. */
export function pager(onturn) {
  let current = 0;
  const turn = (step) => (event) =>
    event.currentTarget.ariaDisabled === "true" || onturn(current + step);
  const [back, on] = [button("", "Previous", turn(-1)), button("", "Next", turn(1))];
  const place = h("span.muted.figure", { role: "status" });
  const element = h("div.buttons", { hidden: true }, place, back, on);

  function show(page, more, text) {
    current = page;
    back.ariaDisabled = String(page === 0);
    on.ariaDisabled = String(!more);
    place.textContent = text;
    element.hidden = page === 0 && !more;
  }

  return { element, show };
}
