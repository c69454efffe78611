// Rows to try: a model's stored examples, and then rows made up within its columns' ranges.

import { isEncoded } from "../parts/rows.js";

const WANTED = 50;

/** Gives {fetch(signal), next(), exist()}. `fetch` resolves to the stored examples. */
export function sampleSource(model) {
  const { image, columns } = model.about;
  const canMakeUp = !image && !columns.some(isEncoded);
  // The first stored example is the root, whose walk has no steps to show.
  let [stored, position] = [[], 1];

  async function fetch(signal) {
    // They are a convenience, so a refusal, as of too large a reply, must not stop the answer.
    const none = (error) => (error.passing ? Promise.reject(error) : { rows: [] });
    const options = { query: { limit: WANTED }, signal };
    const { rows } = await model.call("GET", "/samples", options).catch(none);
    // A single row is the typical one, which the input starts with.
    return (stored = rows.length > 1 ? rows : []);
  }

  function next() {
    if (!canMakeUp || position < stored.length) return stored[position++ % stored.length];
    return Object.fromEntries(columns.map((column) => [column.name, madeUp(column)]));
  }

  return { fetch, next, exist: () => canMakeUp || stored.length > 0 };
}

/** A round step of about a hundredth of a number column's range; whole where the column is. */
export function stepOf({ low, high, typical }) {
  const step = 10 ** Math.floor(Math.log10((high - low) / 100));
  const whole = [low, high].every(Number.isInteger) && Number.isInteger(typical * 2);
  return whole ? Math.max(step, 1) : step;
}

export const rounded = (value, step) => +(Math.round(value / step) * step).toPrecision(12);

function madeUp(column) {
  const { type, categories, typical, low, high } = column;
  // Squaring favours the commonest categories, and the middle of a range.
  const far = Math.random() ** 2;
  if (categories) return categories[Math.floor(far * categories.length)] ?? null;
  if (type !== "number" || !(high > low)) return typical;
  return rounded(typical + far * ((Math.random() < 0.5 ? low : high) - typical), stepOf(column));
}
