// Fields for numbers. What is typed into them is read by the server, as it reads a file.

import { ask } from "../parts/dialog.js";
import { h, repeatButton } from "../parts/dom.js";

/** The number that the page itself writes as this text, or null. */
export const ownNumber = (text) =>
  Number.isFinite(Number(text)) && String(Number(text)) === text ? Number(text) : null;

/** The number that was typed. Where it has two readings the user chooses, and may cancel: null. */
export async function typedNumber(model, text) {
  const { readings } = await model.call("GET", "/number", { query: { text } });
  if (readings.length === 1) return readings[0];
  const why = "A point may be a decimal point, or separate thousands.";
  const answers = readings.map((each) => [each, String(each)]);
  return ask(`Which number is “${text}”?`, why, answers);
}

/** A field that brings up digits on a phone. Some of those keypads have no minus, hence `sign`. */
export function numberField(attributes, name, signed) {
  const control = h("input.figure", { inputmode: "decimal", autocomplete: "off", ...attributes });
  const flip = () => {
    const text = control.value.trim();
    control.value = /^[-−]/.test(text) ? text.slice(1) : `-${text}`;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const sign = signed && h("span.sign", repeatButton("±", `Change the sign of ${name}`, flip));
  return { control, sign };
}
