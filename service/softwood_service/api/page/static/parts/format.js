// Numbers, cells and labels as the page writes them.

const minus = (text) => text.replace(/^-/, "−");

/** About three significant digits, and no exponent for an everyday size. */
export function number(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return minus(value.toExponential(1));
  const digits =
    size >= 100 ? { maximumFractionDigits: size >= 1000 ? 0 : 1 } : { maximumSignificantDigits: 3 };
  return minus((value + 0).toLocaleString("en", digits));
}

/** A probability, which is never rounded to a certainty that it is not. */
export function percent(share) {
  if (share > 0.999 && share < 1) return ">99.9%";
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${+(share * 100).toFixed(1)}%`;
}

/** A model's probability. Rounding to float32 can reach 0 or 1, which no model means. */
export const chance = (share) => percent(Math.min(Math.max(share, 1e-9), 1 - 1e-9));

export const whole = (amount) => amount.toLocaleString("en");

export const count = (amount, one, many = `${one}s`) =>
  `${whole(amount)} ${amount === 1 ? one : many}`;

export function cell(value) {
  if (value === null || value === undefined || value === "") return "missing";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  const size = Math.abs(value);
  return String(+(size < 1000 ? value.toPrecision(size < 1 ? 4 : 6) : value.toFixed(2)));
}

/** A class, or a regression model's one or several numbers. */
export function label(about, value) {
  if (about.task === "classification" || value === null) return String(value);
  return [value].flat().map(number).join(", ");
}

/** [low, high], or one of those for each target. */
export const range = (bounds) =>
  Array.isArray(bounds[0]) ? bounds.map(range).join(", ") : bounds.map(number).join(" to ");

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
export const when = (moment) => WHEN.format(new Date(moment));

/** The start of a date field's day in the user's own time zone, or of one so many days later. */
export function midnight(day = "", later = 0) {
  const [year, month, date] = day.split("-").map(Number);
  // While a year is typed, it passes through 0002 and 0020.
  return year >= 1000 && year < 9999 && new Date(year, month - 1, date + later).toISOString();
}

/** The server's messages are clauses, and count rows even where the page sent only one. */
export function sentence(message) {
  const text = message.replace(/^(row|example) 1[,:] /, "");
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}

export function warningText({ column, message }) {
  return column && !message.includes(column) ? `column '${column}': ${message}` : message;
}
