// The filters over the taught examples, as a form and as a query.

import { byName } from "../inputs/labels.js";
import { button, checkbox, fill, h, labelled } from "../parts/dom.js";
import { midnight } from "../parts/format.js";

/** The form's values are kept in `work.filters`. */
export function filterForm({ about, work }, onchange) {
  const reset = button(".link", "Clear filters", () => {
    element.reset();
    fields.search.focus();
    changed();
  });
  const element = h(
    "form.row.filters",
    { role: "search", oninput: changed, onsubmit: (event) => event.preventDefault() },
    labelled("Search", h("input", { name: "search", placeholder: "Words, label or id" })),
    about.task === "classification" && labelled("Label", h("select", { name: "label" })),
    labelled("Source", h("select", { name: "source" })),
    labelled("From", h("input", { name: "since", type: "date" })),
    labelled("To", h("input", { name: "until", type: "date" })),
    checkbox("Only doubtful", { name: "suspect", value: "true" }),
    reset,
  );
  const fields = element.elements;

  function changed() {
    work.filters = Object.fromEntries(new FormData(element));
    reset.hidden = !isFiltered();
    onchange();
  }

  function query() {
    const { search, since, until, ...rest } = work.filters;
    const read = { search: search?.trim(), since: midnight(since), until: midnight(until, 1) };
    return Object.fromEntries(Object.entries({ ...rest, ...read }).filter(([, value]) => value));
  }

  const isFiltered = () => Object.keys(query()).length > 0;

  /** Offer the labels and sources that are in use, and whatever is chosen now. */
  function offer(summary) {
    for (const select of element.querySelectorAll("select")) {
      const { name } = select;
      const chosen = work.filters[name] ?? "";
      const used = summary[`${name}s`].map((each) => String(each[name] ?? ""));
      const values = [...new Set(["", chosen, ...used])].sort(byName);
      const option = (value) => h("option", { value }, value || "any");
      fill(select, values.map(option)).value = chosen;
    }
  }

  offer({ labels: [], sources: [] });
  for (const name of ["search", "since", "until"]) fields[name].value = work.filters[name] ?? "";
  fields.suspect.checked = Boolean(work.filters.suspect);
  reset.hidden = !isFiltered();
  return { element, query, isFiltered, offer };
}
