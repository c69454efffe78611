// A row's paths: through the summary tree, and through the forest's own trees.

import { card, choice, fill, folded, h } from "../parts/dom.js";
import { chance, number, percent } from "../parts/format.js";
import { chip } from "../parts/rows.js";
import { table } from "../parts/table.js";

/** Conditions that a person can check against the row. */
export function summaryCard({ summary, target, scale, probability, output }) {
  if (!summary?.steps.length) return null;
  const value = (step) => number(scale === "log" ? Math.exp(step.output) : step.output);
  const mean = (step) => (step.probability === null ? value(step) : chance(step.probability));
  const { start, start_probability: usual } = summary;
  const all = { condition: "All training rows", share: 1, output: start, probability: usual };
  const rest = { condition: "Everything else about this row", probability, output };
  const columns = [
    ["True of this row", (step) => step.condition, "th"],
    ["Training rows this far", (step) => step !== rest && percent(step.share), "td.figure.muted"],
    [`Their mean for ${target}`, mean, "td.figure.strong"],
  ];
  return card(
    "The summary path",
    { hint: "Through one small tree that imitates the forest as it was trained" },
    table("Summary path", [all, ...summary.steps, rest], columns, ".path"),
    h(summary.agrees ? "p.note" : "p.caution", summary.note),
  );
}

/** Gives {element, show(explanation)}. */
export function routesCard(model) {
  const [trees, route] = [h("div"), h("div")];
  const hint =
    "The likeliest route in the trees that add most to this answer. One tree says little of the whole.";
  const element = folded("The way through single trees", h("p.note", hint), trees, route);
  let rank = 0;

  function show(explanation) {
    const { paths, scale, target } = explanation;
    element.hidden = !paths.length;
    if (element.hidden) return;
    rank = Math.min(rank, paths.length - 1);
    const options = paths.map(({ tree }, at) => [at, `Tree ${tree}`]);
    const onchoose = (chosen) => ((rank = chosen), show(explanation));
    fill(trees, choice("Tree", options, rank, onchoose));

    const { steps, adds, probability } = paths[rank];
    const what = model.about.classes ? `the score for ${target}` : target;
    const amount = scale === "log" ? percent(Math.abs(Math.expm1(adds))) : number(Math.abs(adds));
    const verdict = `This tree ${adds < 0 ? "lowers" : "raises"} ${what} by ${amount}.`;
    const lines = steps.map((step) => [question(step), answerTo(step)]);
    const columns = [
      ["The gate asks", ([asked]) => asked, "th"],
      ["This row", ([, answer]) => answer, "td.figure.strong"],
    ];
    const leaf = [verdict, `Leaf (${percent(probability)})`];
    fill(route, table("Route", [...lines, leaf], columns, ".path"));
  }

  return { element, show };
}

function question({ asks, because }) {
  const side = (words, sign) => {
    const causes = because.filter(({ push }) => push * sign > 0);
    const chips = causes.map(({ column, value }) => chip(column, value));
    return (
      chips.length > 0 && h("p.row", h("span.note", `${words} is likelier than usual with`), chips)
    );
  };
  return [h("p.asks", asks ?? "Go right?"), side("Yes", 1), side("No", -1)];
}

/** Right is yes. A route may leave the likelier side, if that one spreads over more leaves. */
function answerTo({ direction, probability }) {
  const [taken, other] = direction === "right" ? ["Yes", "No"] : ["No", "Yes"];
  if (probability >= 0.5) return `${taken} (${percent(probability)})`;
  const note = h("p.note", `but the likeliest leaf is under ${taken.toLowerCase()}`);
  return [`${other} (${percent(1 - probability)})`, note];
}
