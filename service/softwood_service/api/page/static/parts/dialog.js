// A question that has to be answered before the page goes on.

import { button, deliberate, h } from "./dom.js";

/**
 * `answers` are [value, text, kind of button]. Resolves to the chosen value, or null for Cancel.
 * Enter in a field of `body` gives the first answer. With no field, the focus starts on the first
 * answer, or on Cancel where that answer is a danger.
 */
export function ask(title, body, answers) {
  return new Promise((resolve) => {
    let chosen = null;
    const choose = (value) => form.reportValidity() && ((chosen = value), dialog.close());
    const buttons = answers.map(([value, text, kind = ""]) =>
      button(
        kind,
        text,
        deliberate(() => choose(value)),
      ),
    );
    const cancel = button(
      "",
      "Cancel",
      deliberate(() => dialog.close()),
    );
    const onsubmit = (event) => (event.preventDefault(), choose(answers[0][0]));
    const form = h("form", { onsubmit }, h("h2", title), body, h("div.buttons", buttons, cancel));
    const onclose = () => (dialog.remove(), resolve(chosen));
    const dialog = h("dialog", { "aria-label": title, onclose }, form);
    document.body.append(dialog);
    dialog.showModal();
    (
      form.querySelector("input:not([type=checkbox])") ??
      (buttons[0].matches(".danger") ? cancel : buttons[0])
    ).focus();
  });
}
