// The filters over the taught examples, as fields and as a query.

import { byName } from "../inputs/labels.js";
import { button, fill, h } from "../parts/dom.js";
import { midnight } from "../parts/format.js";

/** `chosen` holds the fields' values, and is edited in place. */
export function filterFields(chosen, hasClasses, onchange) {
  const fields = {
    search: h("input", { type: "search", placeholder: "Words, label or id" }),
    label: h("select"),
    source: h("select"),
    since: h("input", { type: "date" }),
    until: h("input", { type: "date" }),
  };
  const suspect = h("input", { type: "checkbox", checked: Boolean(chosen.suspect) });
  const titles = { search: "Search", label: "Label", source: "Source", since: "From", until: "To" };
  const reset = button(".link", "Clear filters", () => {
    for (const field of Object.values(fields)) field.value = "";
    suspect.checked = false;
    fields.search.focus();
    changed();
  });

  function changed() {
    for (const [name, field] of Object.entries(fields)) chosen[name] = field.value;
    chosen.suspect = suspect.checked;
    reset.hidden = !isFiltered();
    onchange();
  }

  function query() {
    const { search, label, source, since, until } = chosen;
    const all = {
      search: search?.trim(),
      label,
      source,
      since: midnight(since),
      until: midnight(until, 1),
      suspect: chosen.suspect,
    };
    return Object.fromEntries(Object.entries(all).filter(([, value]) => value));
  }

  const isFiltered = () => Object.keys(query()).length > 0;

  /** Offer the labels and sources that are in use, and whatever is chosen now. */
  function offer(summary) {
    for (const [name, listed] of [
      ["label", summary.labels],
      ["source", summary.sources],
    ]) {
      const values = new Set([
        ...listed.map((each) => String(each[name] ?? "")),
        chosen[name] ?? "",
      ]);
      const sorted = ["", ...[...values].filter(Boolean).sort(byName)];
      const offered = [...fields[name].options].map(({ value }) => value);
      if (JSON.stringify(sorted) === JSON.stringify(offered)) continue;
      fill(
        fields[name],
        sorted.map((value) => h("option", { value }, value || "any")),
      );
      fields[name].value = chosen[name] ?? "";
    }
  }

  offer({ labels: [], sources: [] });
  for (const [name, field] of Object.entries(fields))
    Object.assign(field, { id: `filter-${name}`, value: chosen[name] ?? "" });
  reset.hidden = !isFiltered();
  const labelled = Object.entries(fields)
    .filter(([name]) => name !== "label" || hasClasses)
    .map(([name, field]) => h(`div.${name}`, h("label", { for: field.id }, titles[name]), field));
  const element = h(
    "div.filters",
    { role: "search", oninput: changed },
    labelled,
    h("label.check", suspect, "Only doubtful"),
    reset,
  );
  return { element, query, isFiltered, offer };
}
