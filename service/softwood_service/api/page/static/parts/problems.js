// Showing what went wrong, in the page's own terms and with the way out.

import { changeKey } from "../state/key.js";
import { button, fill, h } from "./dom.js";
import { sentence } from "./format.js";

// The server's advice is for the command line. Each pattern takes it out, with its clause.
const ADVICE = [
  [/;[^;]*--decimal.*/, "; save the file without thousands separators"],
  [/;[^;]*--dates.*/, "; write the dates as year-month-day, such as 2024-03-31"],
  [/;[^;]*--no-header.*/, "; the file’s first line must name the columns"],
  [/(, or give|; settle it with) --separator.*|;[^;]*--encoding.*|; send it as UTF-8/, ""],
  [/ \(--max-(rows|body-bytes|reply-bytes)\);.*/, "; split the file into smaller ones"],
  [/ \(--[a-z-]+\)|the CSV body: /g, ""],
];

export function inWords({ message }) {
  return sentence(ADVICE.reduce((text, [pattern, own]) => text.replace(pattern, own), message));
}

/** `show(error, again)` offers `again` where it may help. An error may carry more `advice`. */
export function problemBox() {
  const element = h("div.problem", { role: "alert", hidden: true });
  let [shown, retry] = [null, null];

  function show(error, again) {
    const words = inWords(error);
    retry = again;
    // A retry that fails alike must not move the focus, or be read out again.
    if (words === shown) return;
    shown = words;
    fill(
      element,
      h("span", words, " ", error.advice),
      remedy(error, () => retry()),
    ).hidden = false;
  }

  function clear() {
    [shown, element.hidden] = [null, true];
  }

  return { element, show, clear };
}

function remedy({ status, passing }, again) {
  if (status === 401 || status === 403)
    return button("", "Enter a key", async () => (await changeKey()) && again());
  return passing && button("", "Try again", again);
}

export const cautions = (messages) => messages.map((text) => h("p.caution", sentence(text)));
