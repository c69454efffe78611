// "That's wrong, it is …": teaching the row in hand, and taking the lesson back.

import { classField, targetFields } from "../inputs/labels.js";
import { button, fill, h } from "../parts/dom.js";
import { label as labelText, warningText } from "../parts/format.js";
import { cautions } from "../parts/problems.js";
import { action } from "../state/live.js";
import { newId } from "../state/served.js";

const SOURCE = "web page";
const MOST_KEPT = 20;

/** Teaches `input.row()`. Call `edited` when that changes, and `answered` with each explanation. */
export function correction(model, input) {
  const { corrections } = model.work;
  const field = (model.about.classes ? classField : targetFields)(model, "correction");
  const writing = action();
  const outcome = h("div.row.outcome", { role: "status" });
  const submit = h("button.primary", "Teach");
  const words = h("label.strong", { for: "correction" });
  const onsubmit = (event) => (event.preventDefault(), writing.run(teach));
  const form = h("form.row", { onsubmit, oninput: writing.clear }, words, field.element, submit);
  const element = h("div.correction.row.apart", { hidden: true }, form, outcome, writing.notice);
  // `standing` is the lesson whose Undo is on show, and `unsure` one that got no reply.
  let [standing, unsure, undone, edits] = [null, null, false, 0];

  async function teach() {
    const [row, given, editsBefore] = [input.row(), await field.read(), edits];
    if (!row || !given) return;
    const lesson = { id: newId(), row, label: given.label, source: SOURCE };
    if (standing && same(standing, lesson)) return;
    if (unsure && same(unsure, lesson)) lesson.id = unsure.id;
    [unsure, undone] = [lesson, false];
    show(null);
    const result = await model.teach(lesson, given.isNew).catch((error) => {
      if (!error.passing) unsure = null;
      throw error;
    });
    const taught = { ...lesson, ...result };
    unsure = null;
    corrections.push(taught);
    corrections.splice(0, corrections.length - MOST_KEPT);
    model.work.store("corrections", corrections);
    if (edits === editsBefore) show(taught);
  }

  async function undo(lesson) {
    const editsBefore = edits;
    await model.forget(lesson.id);
    corrections.splice(corrections.indexOf(lesson), 1);
    model.work.store("corrections", corrections);
    undone = edits === editsBefore;
    show(null);
    submit.focus();
  }

  function show(lesson) {
    if (lesson && lesson === standing) return;
    standing = lesson;
    const news = undone && h("span.done", lesson ? "Undone." : "Undone: that lesson is erased.");
    if (!lesson) return fill(outcome, news);
    const text = `${undone ? "Still learned" : "Learned"} as ${labelText(model.about, lesson.label)}.`;
    const back = button("", "Undo", () => writing.run(() => undo(lesson)));
    fill(outcome, news, h("span.done", text), back, cautions(lesson.warnings.map(warningText)));
  }

  function edited() {
    edits++;
    undone = false;
    writing.clear();
    show(null);
  }

  /** A lesson is claimed only while the answer shows that nobody has deleted it. */
  function answered(row, explanation, revision) {
    element.hidden = !row;
    words.textContent = model.about.nodes ? "That’s wrong, it is" : "This is";
    const cited = (explanation?.lessons ?? []).map(({ id }) => id);
    const holds = (each) => each.revision >= revision || cited.includes(each.id);
    const text = JSON.stringify(row);
    show(corrections.findLast((each) => holds(each) && JSON.stringify(each.row) === text) ?? null);
  }

  return { element, edited, answered };
}

const same = (one, other) =>
  JSON.stringify([one.row, one.label]) === JSON.stringify([other.row, other.label]);
