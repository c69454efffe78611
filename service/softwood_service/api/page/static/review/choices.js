// The labels offered for the item on show: its likeliest classes and a search, or a number.

import { confirmLabel, liveClasses, matching, targetFields, wordsOf } from "../inputs/labels.js";
import { tag } from "../parts/colours.js";
import { button, fill, h } from "../parts/dom.js";
import { chance, label as labelText } from "../parts/format.js";

const OFFERED = 5;
const isDigit = (label) => /^\d$/.test(label);
export const key = (text) => h("kbd", { "aria-hidden": "true" }, text);
const known = (label) => async () => ({ label, isNew: false });

/**
 * Gives {element, fields, show(item), enter(), onkey(event), isName(text)}, where `onkey` says
 * whether it took the key. `give(read)` is called with a function that resolves to {label, isNew},
 * or to null if the user thinks better of it.
 */
export function choices(model, give) {
  return (model.about.task === "classification" ? classChoices : numberChoices)(model, give);
}

function classChoices(model, give) {
  const list = h("div.choices");
  const naming = { "aria-label": "Another label", placeholder: "Another label: type its name" };
  const search = h("input", { id: "review-label", ...naming, autocomplete: "off" });
  search.autocapitalize = "none";
  const spoken = h("span.unseen", { role: "status" });
  // Each option is {words, note, shortcut, read}. `moved` is the one that the arrow keys chose.
  let [options, moved, offeredFor] = [[], null, null];
  const digits = () => liveClasses(model.about).filter(isDigit);
  const names = () => liveClasses(model.about).map((each) => String(each).toLowerCase());
  // Typing 12 must not teach the class 1, and then the class 2 to an item that was never read.
  const isShortcut = (key) => isDigit(key) && !names().some((name) => name[0] === key && name[1]);

  function show(item) {
    const typed = search.value.trim();
    const subject = JSON.stringify([item.id, item.basis, typed, model.about.classes]);
    if (subject === offeredFor) return;
    [options, moved, offeredFor] = [typed ? found(typed) : likely(item), null, subject];
    draw();
  }

  const optionFor = (label) => ({ label, words: tag(model.about, label), read: known(label) });

  function likely({ prediction, probability, alternatives }) {
    const classes = liveClasses(model.about);
    const others = alternatives.filter((each) => each.label !== prediction);
    return [{ label: prediction, probability }, ...others]
      .filter(({ label }) => classes.includes(label))
      .slice(0, OFFERED)
      .map(({ label, probability: share }, at) => {
        // Where classes are digits, 4 must teach the class 4, and not the fourth in the list.
        const digit = String(digits().length ? label : at + 1);
        return { ...optionFor(label), note: chance(share), shortcut: isShortcut(digit) && digit };
      });
  }

  function found(typed) {
    const labels = matching(liveClasses(model.about), typed).slice(0, OFFERED);
    const listed = labels.map(optionFor);
    const read = () => confirmLabel(model.about, typed, labels);
    const fresh = { words: h("span.clip", typed), note: "new class", read };
    return String(labels[0]) === typed ? listed : [...listed, fresh];
  }

  function draw() {
    const buttons = options.map(({ words, note, shortcut, read }, at) => {
      const isFirst = at === (moved ?? 0);
      const content = [key(isFirst ? "Enter" : shortcut), words, h("span.muted", note)];
      return button(isFirst ? ".first" : "", content, () => give(read));
    });
    fill(list, buttons);
    fill(spoken, moved !== null && options[moved].words.textContent);
  }

  /** Part of a word is a search. Whole words, such as "refund", may be meant as a new class. */
  function enter() {
    const typed = search.value.trim();
    const words = wordsOf(options[0]?.label ?? "");
    const isPart = (word) => !words.includes(word) && words.join("").includes(word);
    const isClear = !typed || String(options[0].label) === typed || wordsOf(typed).some(isPart);
    const chosen = options.at(moved ?? (isClear ? 0 : -1));
    if (chosen) give(chosen.read);
  }

  function onkey({ key, target }) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    if (step && options.length) {
      moved = Math.min(Math.max((moved ?? 0) + step, 0), options.length - 1);
      draw();
    } else if (target === search || search.value || !isShortcut(key)) return false;
    else {
      const named = digits().find((each) => String(each) === key);
      const read =
        named === undefined ? options.find((each) => each.shortcut === key)?.read : known(named);
      if (!read) return false;
      give(read);
    }
    return true;
  }

  const element = h("div.choices", list, search, spoken);
  const isName = (text) => names().includes(text.toLowerCase());
  return { element, fields: [search], show, enter, onkey, isName };
}

function numberChoices(model, give) {
  const { element: inputs, controls, read } = targetFields(model, "review-value");
  const words = h("span");
  let suggested = null;
  const accept = button("", [key("Enter"), words], () => give(known(suggested)));
  const onsubmit = (event) => (event.preventDefault(), give(read));
  const title = h("label", { for: "review-value" }, "No, it is");
  const form = h("form.row", { onsubmit }, title, inputs, h("button", "Teach"));
  const isTyped = () => controls.some(({ value }) => value.trim());

  function show({ prediction }) {
    suggested = prediction;
    words.textContent = `It is ${labelText(model.about, prediction)}`;
    accept.hidden = prediction === null;
    accept.classList.toggle("first", !isTyped());
    fill(accept.firstChild, !isTyped() && "Enter");
  }

  /** A typed number is what Enter means, wherever the focus has gone since. */
  const enter = () => (isTyped() || accept.hidden ? form.requestSubmit() : give(known(suggested)));

  const element = h("div.choices", accept, form);
  return { element, fields: controls, show, enter, onkey: () => false, isName: () => false };
}
