// The colour of a class or of a regression value: the same in every chart, and in both themes.

import { h } from "./dom.js";
import { label } from "./format.js";

// prettier-ignore
const CLASSES = [
  "#3f87d6", "#e5813b", "#2fa37f", "#9a6fd8", "#dd5a76",
  "#c4a11f", "#2fb0c4", "#a3714f", "#d673c2", "#7fa93a",
];
const GOLDEN_ANGLE = 137.508;
const RAMP = Array.from(
  { length: 33 },
  (_, at) => `oklch(${0.52 + (0.28 * at) / 32} 0.14 ${275 - (190 * at) / 32})`,
);

export function classColour(position) {
  if (position < 0) return "#8a938e";
  return CLASSES[position] ?? `oklch(${position % 2 ? 0.7 : 0.54} 0.13 ${position * GOLDEN_ANGLE})`;
}

/** From blue at 0 to gold at 1, with lightness rising too, so that hue is not the only cue. */
export const rampColour = (share) => RAMP[Math.round(share * (RAMP.length - 1))];

/** A label, beside its colour where it is a class. */
export function tag(about, value) {
  const text = label(about, value);
  const dot =
    about.classes && h("i.dot", { "--colour": classColour(about.classes.indexOf(value)) });
  return h("span.tag", dot, text);
}
