// The route through one soft tree: each gate forks, its branches as wide as they are likely.

import { h, svg } from "../parts/dom.js";
import { cell, percent } from "../parts/format.js";

const NARROWING = 0.72;

/** `verdict` is what the tree does to the answer, in words. */
export function route({ steps, probability }, verdict) {
  const forks = [];
  let at = 0;
  steps.forEach(({ direction }, depth) => {
    const turn = (direction === "right" ? 1 : -1) * Math.max(NARROWING ** depth, 0.3);
    forks.push({ from: at, taken: at + turn, other: at - turn });
    at += turn;
  });
  const places = [0, ...forks.flatMap(({ taken, other }) => [taken, other])];
  const [left, right] = [Math.min(...places), Math.max(...places)];
  const across = (place) => (right > left ? (place - left) / (right - left) : 0.5);

  const branch = (kind, from, to, chance) => {
    const [x, y] = [across(from), across(to)];
    return svg(`path.${kind}`, {
      d: `M${x} 0C${x} 0.6 ${y} 0.4 ${y} 1`,
      "stroke-width": 1 + 6 * chance,
    });
  };
  const gates = steps.map((step, depth) => {
    const { from, taken, other } = forks[depth];
    const drawing = svg(
      "svg",
      { viewBox: "0 0 1 1", preserveAspectRatio: "none" },
      branch("other", from, other, 1 - step.probability),
      branch("taken", from, taken, step.probability),
    );
    return h(
      "li",
      h(
        "span.rail",
        { "aria-hidden": "true" },
        drawing,
        h("i.stub", { "--at": across(other) }),
        h("i.gate", { "--at": across(from) }),
      ),
      h(
        "span.turn",
        step.direction === "right" ? "Right " : "Left ",
        h("span.muted", percent(step.probability)),
      ),
      h(
        "span.reasons",
        step.asks && h("span.asks", step.asks),
        reasons(step, "because", 1),
        reasons(step, "despite", -1),
      ),
    );
  });
  const leaf = h(
    "li.arrival",
    h("span.rail", { "aria-hidden": "true" }, h("i.leaf", { "--at": across(at) })),
    h("span.turn", "Leaf ", h("span.muted", percent(probability))),
    h("span.reasons", verdict),
  );
  return h("ol.route", { "aria-label": "Route" }, gates, leaf);
}

function reasons({ because, direction }, word, sign) {
  const some = because.filter(({ push }) => push * sign * (direction === "right" ? 1 : -1) > 0);
  const chips = some.map(({ column, value }) =>
    h(`span.chip.${word}`, h("span.clip", column), " ", value !== "" && h("b.clip", cell(value))),
  );
  return some.length > 0 && h("span.side", h("span.muted", word), chips);
}
