// The taught examples: browsing, exporting and deleting them.

import { tag } from "../colours.js";
import { button, card, fill, h } from "../dom.js";
import { download } from "../files.js";
import { count, label } from "../format.js";
import { problemArea } from "../problems.js";
import { pager, rowCells, rowHeads, table } from "./table.js";

const PAGE = 25;
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function examplesView(model, tryRow, signal) {
  const problems = problemArea();
  const body = h("div", { tabindex: -1 });
  const pages = pager(show);
  const filter = h("input", {
    type: "search",
    "aria-label": "Only this label",
    placeholder: "Only this label",
  });
  const search = h("form", { onsubmit: (event) => (event.preventDefault(), show(0)) }, filter);
  const tools = h("div.buttons", search, button("", "Export", save), pages.element);
  const hint = "Oldest first. Deleting one leaves the model as if it had never been taught.";
  const element = card("Taught examples", { hint, tools }, problems.element, body);
  const starts = [null]; // each page's `after`
  let current = 0;

  function show(page) {
    problems.attempt(async (isLatest) => {
      const query = { after: starts[page], limit: PAGE, label: filter.value.trim() || null };
      const { examples, next } = await model.call("GET", "/examples", { query });
      if (!isLatest()) return;
      if (page > 0 && !examples.length) return show(page - 1);
      [current, starts[page + 1]] = [page, next];
      const focused = body.contains(document.activeElement);
      fill(body, examples.length ? listing(examples) : nothing(query.label));
      if (focused) body.focus();
      const total = query.label ? "" : ` of ${count(model.about.examples, "example")}`;
      pages.show(
        page,
        next !== null,
        `${page * PAGE + 1}–${page * PAGE + examples.length}${total}`,
      );
    });
  }

  function listing(examples) {
    const { about } = model;
    const heads = [
      h("th", "Label"),
      h("th", "It had said"),
      rowHeads(about),
      h("th", "Taught"),
      h("th", "Source"),
      h("td.actions"),
    ];
    const width = [rowHeads(about)].flat(2).filter(Boolean).length;
    const lines = examples.map((each) => [
      h(
        "td.strong",
        { title: `Example ${each.id}` },
        each.unfit ? JSON.stringify(each.label) : tag(about, each.label),
      ),
      h("td.muted", each.unfit || each.predicted === null ? "" : label(about, each.predicted)),
      each.unfit
        ? h("td.unfit", { colspan: width }, `This version cannot read it: ${each.unfit}`)
        : rowCells(about, each.row),
      h("td.muted", WHEN.format(new Date(each.taught_at))),
      h("td.muted", each.source),
      h(
        "td.actions",
        !each.unfit && button(".link", "Try", () => tryRow(each.row)),
        deleteButton(each.id),
      ),
    ]);
    return table("Taught examples", heads, lines);
  }

  /** Erasing cannot be undone, so it takes a second click. */
  function deleteButton(id) {
    const element = button(".link.danger", "Delete", () => {
      if (element.classList.contains("armed")) problems.attempt(() => model.forget(id));
      else arm(true);
    });
    const arm = (armed) => {
      element.classList.toggle("armed", armed);
      element.textContent = armed ? "Erase for good" : "Delete";
    };
    element.addEventListener("blur", () => arm(false));
    return element;
  }

  function save() {
    problems.attempt(async () => {
      const file = await model.call("GET", "/examples/export", { asFile: true });
      download(`${model.name}-examples.${model.about.image ? "npz" : "csv"}`, file);
    });
  }

  const refresh = () => element.hidden || show(current);
  filter.addEventListener("input", () => filter.value || show(0));
  model.addEventListener("change", refresh);
  window.addEventListener("keychange", refresh, { signal });
  return { element, shown: refresh };
}

function nothing(wanted) {
  if (wanted) return h("div.empty", h("p.muted", `No taught example has the label ${wanted}.`));
  const advice =
    "When an answer is wrong, say what it should be under “Try it”. The model learns at once.";
  return h("div.empty", h("h3", "Nothing taught yet"), h("p.muted", advice));
}
