// The page's three charts: bars, a waterfall, and a trend.

import { classColour } from "./colours.js";
import { h, svg } from "./dom.js";
import { count, number } from "./format.js";

/** A function that places a value from 0, at the least of `values`, to 1 at the greatest. */
export function scaleOf(values) {
  const low = values.reduce((one, other) => Math.min(one, other), Infinity);
  const high = values.reduce((one, other) => Math.max(one, other), -Infinity);
  return (value) => (high > low ? (value - low) / (high - low) : 0.5);
}

export const together = (name, amounts) => ({ name, amount: amounts.reduce((a, b) => a + b, 0) });

/** At most `most` of these {name, amount}, the largest first. The last may stand for all the rest. */
export function largest(items, most) {
  const ranked = items.toSorted((one, other) => Math.abs(other.amount) - Math.abs(one.amount));
  if (ranked.length <= most) return ranked;
  const rest = ranked.splice(most - 1).map(({ amount }) => amount);
  return [...ranked, { ...together(count(rest.length, "other"), rest), colour: "var(--edge)" }];
}

/** Each item is {name, amount, colour}, and may have a `badge`. An amount of `full` fills a bar. */
export function bars(label, items, write, full = Math.max(...items.map((each) => each.amount))) {
  const line = ({ name, amount, colour, badge }) => [
    h("span.clip", { title: name }, name),
    h("span.track", { "--share": amount / (full || 1), "--colour": colour }),
    h("span.figure", badge, " ", write(amount)),
  ];
  const lines = items.map((item) => h("li", line(item)));
  return h("ul.bars", { "aria-label": label }, lines);
}

/** Bars for the `most` classes with the largest `amounts`, in their colours. */
export function classBars(label, classes, amounts, { most, write, full }) {
  const item = (amount, at) => ({ name: String(classes[at]), amount, colour: classColour(at) });
  return bars(label, largest(amounts.map(item), most), write, full);
}

/**
 * From `start`, through what each of `parts` adds, to `end`. All are {name, amount}, and may have a
 * `value` to show. Of `logarithms`, a part is given as the percentage by which it changes the answer.
 */
export function waterfall(start, parts, end, logarithms) {
  const levels = [start.amount];
  for (const { amount } of parts) levels.push(levels.at(-1) + amount);
  const place = scaleOf([...levels, end.amount]);
  const write = fixedDecimals(Math.max(...levels) - Math.min(...levels));

  function line(kind, { name, value }, ends, text) {
    const [from, to] = ends.map(place);
    const places = { "--from": Math.min(from, to), "--to": Math.max(from, to), "--end": to };
    const cell = value !== undefined && h("b.clip", { title: value }, value);
    const what = h("span.row.apart", h("span.clip", { title: name }, name), cell);
    return h(`li.${kind}`, places, what, h("span.lane"), h("span.figure", text));
  }

  function total(each) {
    const text = logarithms ? number(Math.exp(each.amount)) : write(each.amount, "negative");
    return line("total", each, [each.amount, each.amount], text);
  }

  const steps = parts.map((part, at) => {
    const factor = `${fixedDecimals(100)(100 * Math.expm1(part.amount))}%`;
    const text = logarithms ? factor : write(part.amount);
    return line(part.amount < 0 ? "down" : "up", part, levels.slice(at, at + 2), text);
  });
  return h("ol.bars.waterfall", { "aria-label": "Attributions" }, total(start), steps, total(end));
}

/** One number of decimals for a chart of this span, so that its figures line up and can be added. */
function fixedDecimals(span) {
  const digits = Math.min(12, Math.max(0, 2 - Math.floor(Math.log10(span / 3 || 1))));
  const fixed = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return (amount, signDisplay = "exceptZero") =>
    amount.toLocaleString("en", { ...fixed, signDisplay }).replace("-", "−");
}

/**
 * Each of `lines` is {kind, from, to, title}, with ends that are [x, y]. The axes span `xs` and `ys`.
 * `write` puts a y into words, and `captions` stand under the chart.
 */
export function trend(label, lines, { xs, ys, write, captions = [] }) {
  const [across, up] = [scaleOf(xs), scaleOf(ys)];
  const point = ([x, y]) => [`${2 + 96 * across(x)}%`, `${100 - 100 * up(y)}%`];
  const drawn = lines.map(({ kind, from, to, title }) => {
    const [[x1, y1], [x2, y2]] = [point(from), point(to)];
    return svg(`line.${kind}`, { x1, y1, x2, y2 }, title && svg("title", title));
  });
  const spans = (texts) => texts.map((text) => h("span", text));
  return h(
    "div.trend.note",
    { role: "img", "aria-label": label },
    h("div.stack.apart", spans([write(Math.max(...ys)), write(Math.min(...ys))])),
    svg("svg", { "aria-hidden": "true" }, drawn),
    h("div.row.apart", spans(captions)),
  );
}
