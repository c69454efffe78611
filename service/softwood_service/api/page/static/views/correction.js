// "That's wrong, it is …": teaching the row in hand, and taking the lesson back.

import { button, fill, h } from "../dom.js";
import { problemArea } from "../problems.js";

const SOURCE = "web page";

/** `currentRow()` is what gets taught. Call `answered` with each reply of `predict`. */
export function correction(model, currentRow) {
  const { classes, targets } = model.about;
  const problems = problemArea();
  const field = classes ? classField(classes) : numberFields(targets);
  const outcome = h("p.outcome", { role: "status" });
  const submit = h("button.primary", "Teach");
  const words = h("label", { for: "correction" }, "That’s wrong, it is");
  const form = h("form", { onsubmit: teach }, words, field.element, submit);
  let busy = false;

  function teach(event) {
    event.preventDefault();
    const { label, isNew } = field.read();
    // The id is fixed here, so that trying again after a lost reply cannot teach it twice.
    const example = { id: newId(), row: currentRow(), label, source: SOURCE };
    alone(async () => {
      const { inserted } = await model.teach(example, isNew);
      const undo = button("", "Undo", () => takeBack(example.id));
      const news = inserted ? "Learned, as a new node." : "Stored; it needed no new node.";
      fill(outcome, h("span", news), undo);
    });
  }

  function takeBack(id) {
    alone(async () => {
      await model.forget(id);
      fill(outcome, h("span", "Undone, as if it had never been taught."));
      submit.focus();
    });
  }

  // Disabling the buttons instead would take the keyboard's focus away.
  async function alone(job) {
    if (busy) return;
    busy = true;
    await problems.attempt(job);
    busy = false;
  }

  return {
    element: h("div.correction", form, outcome, problems.element),
    answered: field.answered,
  };
}

/** A list of the classes, so that a typing error cannot make a new one by accident. */
function classField(trained) {
  const name = h("input", { "aria-label": "Name of the new class", placeholder: "its name" });
  const select = h("select", { id: "correction", required: true, onchange: reveal });
  let classes = [];

  function reveal() {
    name.required = select.value === "new";
    name.hidden = !name.required;
  }

  function list(latest) {
    if (JSON.stringify(latest) === JSON.stringify(classes)) return;
    classes = latest;
    const options = classes.map((each, at) => h("option", { value: at }, String(each)));
    fill(
      select,
      h("option", { value: "" }, "choose…"),
      options,
      h("option", { value: "new" }, "a new class…"),
    );
    reveal();
  }

  list(trained);
  return {
    element: [select, name],
    answered: (reply) => list(reply.classes),
    read: () => ({
      label: name.required ? name.value : classes[select.value],
      isNew: name.required,
    }),
  };
}

function numberFields(targets) {
  const inputs = targets.map((target, at) =>
    h("input", {
      id: at === 0 && "correction",
      "aria-label": at > 0 && target,
      type: "number",
      step: "any",
      required: true,
      placeholder: target,
    }),
  );
  const read = () => {
    const numbers = inputs.map((input) => input.valueAsNumber);
    return { label: numbers.length > 1 ? numbers : numbers[0], isNew: false };
  };
  return { element: inputs, answered: () => {}, read };
}

// crypto.randomUUID exists only on HTTPS and localhost.
function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return `page-${Array.from(bytes, (each) => each.toString(16).padStart(2, "0")).join("")}`;
}
