// A row's path through the summary tree: conditions that a person can check against the row.

import { card, h } from "../parts/dom.js";
import { chance, number, percent } from "../parts/format.js";

export function summaryCard({ summary, target, scale, probability, output }) {
  if (!summary?.steps.length) return null;
  const mean = (step) =>
    step.probability === null
      ? number(scale === "log" ? Math.exp(step.output) : step.output)
      : chance(step.probability);
  const rest = { condition: "Everything else about this row", probability, output };
  const lines = [...summary.steps, rest].map((step) =>
    h(
      "tr",
      h("th", { scope: "row" }, step.condition),
      h("td.figure.muted", step !== rest && percent(step.share)),
      h("td.figure.strong", mean(step)),
    ),
  );
  const heads = [
    h("th", "True of this row"),
    h("th.figure", "Training rows this far"),
    h("th.figure", `Their mean for ${target}`),
  ];
  return card(
    "The summary path",
    { hint: "Through one small tree that imitates the forest as it was trained" },
    h(
      "table.path",
      { "aria-label": "Summary path" },
      h("thead", h("tr", heads)),
      h("tbody", lines),
    ),
    h(summary.agrees ? "p.note" : "p.caution", summary.note),
  );
}
