// A list of labelled bars, for probabilities, counts and importance.

import { h } from "./dom.js";

/** Each item is {name, share from 0 to 1, text, colour}. */
export function bars(label, items) {
  return h(
    "ul.bars",
    { "aria-label": label },
    items.map(({ name, share, text, colour }) =>
      h(
        "li",
        h("span.clip", { title: name }, name),
        h("span.track", h("i", { "--share": share, "--colour": colour })),
        h("span.figure", text),
      ),
    ),
  );
}
