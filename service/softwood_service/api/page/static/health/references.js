// One reference, such as a customer's number: what was answered about it and why, and erasing it.

import { tag } from "../parts/colours.js";
import { confirm } from "../parts/dialog.js";
import { button, card, fill, h, sentences } from "../parts/dom.js";
import { chance, count, label, number, when } from "../parts/format.js";
import { previewOf } from "../parts/rows.js";
import { PATIENT } from "../state/api.js";
import { action, live } from "../state/live.js";

const SHOWN = 100;

export function referenceCard(model, onerased) {
  const [found, done, writing] = [h("div.stack"), h("p.done", { role: "status" }), action()];
  const field = h("input", { "aria-label": "Reference", required: true, autocomplete: "off" });
  const looking = live(model, [found], load, show, { stamp: () => model.doubts });
  let reference = null;

  function lookUp(event) {
    event.preventDefault();
    reference = field.value.trim();
    fill(done);
    writing.clear();
    looking.update();
  }

  async function load(signal) {
    const query = { reference, order: "newest", limit: SHOWN };
    return reference && model.call("GET", "/predictions", { query, signal, allVersions: true });
  }

  function show(reply) {
    if (!reply) return fill(found);
    const [name, { predictions, next }] = [reference, reply];
    const amount = `${next === null ? "" : "The latest "}${count(predictions.length, "prediction")}`;
    const erasing = button(".danger", "Erase…", () => writing.run(() => erase(name)));
    const listed = predictions.map((each) => past(model, each));
    const title = h("div.row.apart", `${amount} for “${name}”`, erasing);
    found.replaceChildren(title, h("div.ruled", listed));
  }

  async function erase(name) {
    const words =
      "Its predictions, outcomes and lessons are erased, and retraining leaves it out. This cannot be undone.";
    if (!(await confirm(`Erase “${name}”?`, words, "Erase for good", ".danger"))) return;
    const path = `/references/${encodeURIComponent(name)}`;
    const erased = await model.write("DELETE", path, { seconds: PATIENT });
    const { predictions, outcomes, examples, versions } = erased;
    fill(
      done,
      `Erased ${count(predictions, "prediction")}, ${count(outcomes, "outcome")} and ${count(examples, "lesson")}.`,
      versions.length > 0 &&
        ` To finish, retrain and then delete the versions that were trained on it: ${versions.join(", ")}.`,
    );
    reference = null;
    looking.update();
    onerased();
  }

  const form = h("form.row.lookup", { onsubmit: lookUp }, field, h("button", "Look up"));
  const hint = "Your own id for what a row is about, such as a customer number";
  return card("Look up a reference", { hint }, form, looking.notice, writing.notice, done, found);
}

/** Its reasons are fetched when it is opened. */
function past(model, { id, row, logged_at: at, prediction, probability, outcome, version }) {
  const { about } = model;
  const [why, loading] = [h("div"), action()];
  const path = `/predictions/${encodeURIComponent(id)}/explanation`;
  const load = async () =>
    fill(why, reasonsOf(about, await model.call("GET", path, { seconds: 60 })));
  const ontoggle = ({ target }) => target.open && !why.hasChildNodes() && loading.run(load);
  const result = outcome === null ? "No outcome yet." : `Outcome: ${label(about, outcome)}.`;
  const note = h("span.note", ` on ${when(at)}, by version ${version}. ${result}`);
  const answer = [tag(about, prediction), probability !== null && ` ${chance(probability)}`];
  const body = h("div.stack", previewOf(about, row), loading.notice, why);
  return h("details", { ontoggle }, h("summary", answer, note), body);
}

function reasonsOf(about, { reasons = [], nearest = [], lessons }) {
  const walked = ({ label: said, distance }) =>
    `The nearest example was ${label(about, said)}, at a distance of ${number(distance)}.`;
  const all = [...reasons, ...nearest.slice(0, 1).map(walked)];
  if (lessons.length) all.push(`These lessons voted: ${lessons.map(({ id }) => id).join(", ")}.`);
  return sentences(all);
}
