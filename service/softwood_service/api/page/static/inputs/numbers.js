// Numbers as people type them: 44.5, 44,5, 1 234,5 and 1,234.5.

import { button, h } from "../parts/dom.js";

const SPACES = /[\s'’]/g;
const WITH_POINT = /^[-+]?((\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i;
const WITH_COMMA = /^[-+]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)$/;

/** What the text means if its decimal mark is a point, and if it is a comma; NaN for nothing. */
function readings(text) {
  const bare = text.replace(SPACES, "").replace("−", "-");
  return [
    WITH_POINT.test(bare) ? Number(bare.replaceAll(",", "")) : NaN,
    WITH_COMMA.test(bare) ? Number(bare.replaceAll(".", "").replace(",", ".")) : NaN,
  ];
}

/** The number, or null. The page writes a point, so 3.750 is below four. */
export const readNumber = (text) => readings(text).find(Number.isFinite) ?? null;

/** Refuses 3,750, which half the world means as a thousand times what the other half does. */
export function requireClear(name, text) {
  const [point, comma] = readings(text);
  if (text.includes(",") && Number.isFinite(point + comma) && point !== comma)
    throw new Error(`in ${name}, ${text.trim()} may be ${point} or ${comma}; type one of those`);
}

/** A field that brings up digits on a phone. Some of those keypads have no minus, hence `sign`. */
export function numberField(attributes, name, signed) {
  const control = h("input.figure", { inputmode: "decimal", autocomplete: "off", ...attributes });
  const flip = () => {
    const text = control.value.trim();
    control.value = /^[-−]/.test(text) ? text.slice(1) : `-${text}`;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const sign = signed && button(".sign", "±", flip, { "aria-label": `Change the sign of ${name}` });
  return { control, sign };
}
