// The labels offered for one item: the suggestion, the runners-up, and a search of all classes.

import { folded, liveClasses, settleLabel, targetFields } from "../inputs/labels.js";
import { tag } from "../parts/colours.js";
import { button, deliberate, fill, h } from "../parts/dom.js";
import { chance, label as labelText } from "../parts/format.js";

const OFFERED = 5;
const isDigit = (label) => /^\d$/.test(label);
const key = (text) => h("kbd", { "aria-hidden": "true" }, text);

/**
 * Gives {element, onkey(event)}. `give(read)` is called with a function that resolves to
 * {label, isNew}, or to null if the user thinks better of it.
 */
export function choices(model, item, give) {
  return (model.about.task === "classification" ? classChoices : numberChoices)(model, item, give);
}

function classChoices(model, { prediction, probability, alternatives }, give) {
  const list = h("div.choices");
  const search = h("input", {
    "aria-label": "Another label",
    placeholder: "Another label: press / and type",
    autocomplete: "off",
    autocapitalize: "none",
    oninput: offer,
    onkeydown(event) {
      if (event.key === "Escape") ((search.value = ""), offer(), search.blur());
      if (event.key === "Enter" && !event.repeat && !event.isComposing)
        (event.preventDefault(), list.firstChild?.click());
    },
  });
  const suggested = prediction === null ? [] : [{ label: prediction, probability }];
  const likely = [...suggested, ...alternatives.filter(({ label }) => label !== prediction)];

  // Where classes are digits, 4 must teach the class 4, and not the fourth in the list.
  const digits = liveClasses(model.about).filter(isDigit);
  const keyOf = (label, at) => (digits.length ? isDigit(label) && String(label) : at + 1);
  const known = (label) => async () => ({ label, isNew: false });

  function offer() {
    const classes = liveClasses(model.about);
    const typed = search.value.trim();
    const option = (words, note, read, at, shortcut) =>
      button(
        at ? "" : ".first",
        [key(at ? shortcut : "Enter"), words, h("span.muted", note)],
        deliberate(() => give(read)),
      );
    const listed = (
      typed ? matching(classes, typed) : likely.filter(({ label }) => classes.includes(label))
    ).slice(0, OFFERED);
    const isNew = typed && !classes.some((each) => String(each) === typed);
    fill(
      list,
      listed.map(({ label, probability: share }, at) =>
        option(
          tag(model.about, label),
          share !== undefined && chance(share),
          known(label),
          at,
          !typed && keyOf(label, at),
        ),
      ),
      isNew &&
        option(
          h("span.clip", typed),
          "new class",
          () => settleLabel(classes, typed),
          listed.length,
        ),
    );
  }

  function onkey(event) {
    const named = digits.find((each) => String(each) === event.key);
    if (event.key === "/") search.focus();
    else if (named !== undefined) give(known(named));
    else if (event.key === "Enter" || (!digits.length && /^[1-9]$/.test(event.key)))
      list.children[(Number(event.key) || 1) - 1]?.click();
    else return;
    event.preventDefault();
  }

  offer();
  return { element: h("div.stack.answers", list, search), onkey };
}

/** The classes that hold every typed word, shortest first. */
function matching(classes, typed) {
  const words = typed.split(/\s+/).map(folded);
  const rank = (label) => (String(label) === typed ? 0 : String(label).length);
  return classes
    .filter((label) => words.every((word) => folded(label).includes(word)))
    .sort((one, other) => rank(one) - rank(other))
    .map((label) => ({ label }));
}

function numberChoices({ about }, { prediction }, give) {
  const fields = targetFields(about.targets, "review-value");
  const accepted = async () => ({ label: prediction, isNew: false });
  const accept = button(
    ".first",
    [key("Enter"), h("span", `It is ${labelText(about, prediction)}`)],
    deliberate(() => give(accepted)),
    { hidden: prediction === null },
  );
  const onsubmit = (event) => (event.preventDefault(), give(fields.read));
  const form = h(
    "form.buttons",
    { onsubmit },
    h("label", { for: "review-value" }, "No, it is"),
    fields.element,
    h("button", "Teach"),
  );

  function onkey(event) {
    if (/^[-\d.,]$/.test(event.key)) form.querySelector("input").focus();
    if (event.key === "Enter" && !accept.hidden) (event.preventDefault(), accept.click());
  }

  return { element: h("div.stack.answers", h("div.choices", accept), form), onkey };
}
