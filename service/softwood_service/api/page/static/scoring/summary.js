// How a file's predictions are spread over the classes, or over the range of values.

import { bars } from "../parts/bars.js";
import { classColour } from "../parts/colours.js";
import { number } from "../parts/format.js";

const BARS = 8;

export function spreadOf(reply) {
  const groups = reply.predictions.length ? (reply.classes ? byClass(reply) : byRange(reply)) : [];
  const largest = Math.max(...groups.map(({ rows }) => rows));
  const items = groups.map((each) => ({
    ...each,
    share: each.rows / largest,
    text: each.rows.toLocaleString("en"),
  }));
  return bars("Predictions", items);
}

function byClass({ classes, predictions }) {
  const counts = new Map(classes.map((each) => [each, 0]));
  for (const each of predictions) counts.set(each, counts.get(each) + 1);
  const groups = classes
    .map((each, at) => ({ name: String(each), rows: counts.get(each), colour: classColour(at) }))
    .sort((one, other) => other.rows - one.rows);
  const rest = groups.splice(groups.length > BARS + 2 ? BARS : Infinity);
  const rows = rest.reduce((sum, each) => sum + each.rows, 0);
  return rest.length ? [...groups, { name: "all others", rows, colour: classColour(-1) }] : groups;
}

function byRange({ predictions }) {
  const values = Float64Array.from(predictions, (each) => [each].flat()[0]).sort();
  const [low, step] = [values[0], (values.at(-1) - values[0]) / BARS];
  if (!step) return [{ name: number(low), rows: values.length }];
  const groups = Array.from({ length: BARS }, (_, at) => ({
    name: `${number(low + at * step)} to ${number(low + (at + 1) * step)}`,
    rows: 0,
  }));
  for (const value of values) groups[Math.min(BARS - 1, Math.floor((value - low) / step))].rows++;
  return groups;
}
