// Tables, and the buttons that turn their pages.

import { h, repeatButton } from "./dom.js";
import { whole } from "./format.js";

export const COLUMNS_SHOWN = 40;

/**
 * Each column is [heading, the content of an item's cell, the cell's selector], or false.
 * The table scrolls sideways by itself, also from the keyboard, so that the page never has to.
 * Of the `kind` ".stacked", each line is a paragraph on a phone.
 */
export function table(label, items, columns, kind = "") {
  const shown = columns.filter(Boolean);
  const head = ([heading, , selector = ""]) =>
    h(`${heading ? "th" : "td"}${selector.match(/\.figure|\.actions/) ?? ""}`, heading);
  const cells = (item) =>
    shown.map(([heading, draw, selector = "td"]) =>
      h(selector, { "data-name": heading, scope: selector.startsWith("th") && "row" }, draw(item)),
    );
  const lines = items.map((item) => h("tr", { key: item.id }, cells(item)));
  const parts = [h("thead", h("tr", shown.map(head))), h("tbody", lines)];
  const inner = h("table", { "aria-label": label }, parts);
  return h(`div.scroll${kind}`, { tabindex: 0, role: "group" }, inner);
}

/** `onturn(page)` is asked for a page of `size` items, counting from 0, and then calls `show`. */
export function pager(size, onturn) {
  let [current, last] = [0, 0];
  const turn = (page) => {
    const wanted = Math.min(Math.max(page, 0), last);
    field.value = wanted + 1;
    if (wanted !== current) onturn(wanted);
  };
  const step = (text, name, to) => repeatButton(text, name, () => turn(to()));
  const back = [step("«", "First", () => 0), step("‹", "Previous", () => current - 1)];
  const on = [step("›", "Next", () => current + 1), step("»", "Last", () => last)];
  const onchange = () => turn((parseInt(field.value) || current + 1) - 1);
  const field = h("input.figure", { "aria-label": "Page", inputmode: "numeric", onchange });
  const place = h("span.muted.figure", { role: "status" });
  const element = h("div.row.pager", { hidden: true }, place, back, field, on);

  function show(page, total) {
    [current, last] = [page, lastPage(total, size)];
    for (const each of back) each.ariaDisabled = String(page === 0);
    for (const each of on) each.ariaDisabled = String(page >= last);
    if (document.activeElement !== field) field.value = page + 1;
    const to = Math.min((page + 1) * size, total);
    place.textContent = `${whole(page * size + 1)}–${whole(to)} of ${whole(total)}`;
    element.hidden = last === 0;
  }

  return { element, show };
}

export const lastPage = (total, size) => Math.max(0, Math.ceil(total / size) - 1);
