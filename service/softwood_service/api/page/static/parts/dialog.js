// A question that has to be answered before the page goes on.

import { h } from "./dom.js";

/**
 * `answers` are [value, text, kind of button]. Resolves to the chosen value, or null for Cancel.
 * Enter gives the first answer, unless that is a danger.
 */
export function ask(title, body, answers) {
  const buttons = answers.map(([, text, kind = ""], at) => h(`button${kind}`, { value: at }, text));
  const autofocus = buttons[0].matches(".danger");
  buttons.push(h("button", { formnovalidate: true, autofocus }, "Cancel"));
  // The second half of the double click that opened it is no answer.
  const onclick = (event) => event.detail > 1 && event.preventDefault();
  const content = [h("h2", title), h("div.stack.muted", body), h("footer.row", buttons)];
  const form = h("form.stack", { method: "dialog", onclick }, content);
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(answers[dialog.returnValue]?.[0] ?? null);
    };
  });
}

/** Resolves to whether the user goes on with `verb`. */
export const confirm = (title, body, verb, kind = "") =>
  ask(title, body, [[true, verb, `.primary${kind}`]]);
