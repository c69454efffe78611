// A waterfall: from a starting amount, through what each part adds, to their sum.

import { h } from "../parts/dom.js";
import { number } from "../parts/format.js";

/**
 * `start` and `end` are {name, amount}; each of `parts` may also have a `value` to show.
 * Where amounts are `logarithms`, a part is given as the percentage by which it changes the answer.
 */
export function waterfall(start, parts, end, logarithms) {
  const levels = [start.amount];
  for (const { amount } of parts) levels.push(levels.at(-1) + amount);
  const [low, high] = [Math.min(...levels, end.amount), Math.max(...levels, end.amount)];
  const place = (level) => (high > low ? (level - low) / (high - low) : 0.5);
  const write = writer(high - low);
  const zero = low < 0 && high > 0 && !logarithms ? place(0) : null;

  const line = (kind, { name, value }, from, to, text) =>
    h(
      `li.${kind}`,
      {
        "--from": place(Math.min(from, to)),
        "--to": place(Math.max(from, to)),
        "--end": place(to),
      },
      h(
        "span.what",
        h("span.clip", { title: name }, name),
        value !== undefined && h("b.clip", { title: value }, value),
      ),
      h("span.lane", zero !== null && h("i.zero", { "--at": zero }), h("i.bar"), h("i.thread")),
      h("span.figure", text),
    );
  const total = (each) =>
    line(
      "total",
      each,
      each.amount,
      each.amount,
      logarithms ? number(Math.exp(each.amount)) : write(each.amount, "negative"),
    );
  const steps = parts.map((part, at) =>
    line(
      part.amount < 0 ? "down" : "up",
      part,
      levels[at],
      levels[at + 1],
      logarithms
        ? `${writer(100)(100 * Math.expm1(part.amount), "exceptZero")}%`
        : write(part.amount, "exceptZero"),
    ),
  );
  return h("ol.waterfall", { "aria-label": "Attributions" }, total(start), steps, total(end));
}

/** One number of decimals for the whole chart, so that its figures line up and can be added. */
function writer(span) {
  const digits = Math.min(12, Math.max(0, 2 - Math.floor(Math.log10(span / 3 || 1))));
  const fixed = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return (amount, signDisplay) =>
    amount.toLocaleString("en", { ...fixed, signDisplay }).replace("-", "−");
}
