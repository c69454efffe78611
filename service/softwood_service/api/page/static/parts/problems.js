// Showing what went wrong, in the page's own terms and with the way out.

import { changeKey, currentKey } from "../state/key.js";
import { button, empty, fill, h } from "./dom.js";
import { sentence } from "./format.js";

// The server's advice is for the command line. Each pattern takes it out, with its clause.
const ADVICE = [
  [/;[^;]*--decimal , if the file has decimal commas/, "; correct it"],
  [/;[^;]*--decimal.*/, "; save the file without thousands separators"],
  [/;[^;]*--dates.*/, "; write the dates as year-month-day, such as 2024-03-31"],
  [/;[^;]*--no-header.*/, "; the file’s first line must name the columns"],
  [
    /\. (Give|If rows)[^.]*--short-rows.*/,
    "; give every row all of its fields, also the empty ones",
  ],
  [/\. If quote marks.*--no-quotes.*/, "; look for a quote mark that is never closed"],
  [/, and a tab-separated.*--quotes|;[^;]*--(separator|encoding).*|; (send|save) it as UTF-8/, ""],
  [/ \(--max-(rows|body-bytes|reply-bytes)\);.*/, "; split the file into smaller ones"],
  [/ \(--[a-z-]+\)|the CSV body: /g, ""],
  [/; give it as a number, and not as text/, "; type one of those"],
];

export function inWords({ message, status }) {
  // The server names its environment variables, which only those who run it can use.
  if (status === 403 && currentKey())
    return "This key may not do that. It takes one that may teach.";
  if (status === 403) return "This takes a key that may teach, from whoever runs the server.";
  return sentence(ADVICE.reduce((text, [pattern, own]) => text.replace(pattern, own), message));
}

/** `show(error, again)` offers `again` where it may help. An error may carry more `advice`. */
export function problemBox() {
  const element = h("div.problem.row.apart", { role: "alert", hidden: true });

  function show(error, again) {
    fill(element, h("span", inWords(error), " ", error.advice), remedy(error, again)).hidden =
      false;
  }

  return { element, show, clear: () => (element.hidden = true) };
}

function remedy({ needsKey, passing }, again) {
  if (needsKey) return button("", "Enter a key", async () => (await changeKey()) && again());
  return passing && button("", "Try again", again);
}

export const cautions = (messages) => messages.map((text) => h("p.caution", sentence(text)));

export function logIsOff(what) {
  const advice = `${what} would come from logged predictions. Whoever runs the server can have it keep them, here for 30 days:`;
  const command = "softwood serve models --log-predictions 30";
  return h("div.card", empty("The prediction log is off", advice, command));
}
