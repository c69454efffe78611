// Trying one row: the input on one side, and on the other the answer and its reasons.

import { boundaryView } from "../boundary/view.js";
import { forestView } from "../forest/view.js";
import { rowForm } from "../inputs/form.js";
import { drawingPad } from "../inputs/pad.js";
import { photoChooser } from "../inputs/photo.js";
import { sampleSource } from "../inputs/samples.js";
import { card, empty, fill, h, repeatButton } from "../parts/dom.js";
import { inWords } from "../parts/problems.js";
import { isEncoded, isPhoto } from "../parts/rows.js";
import { live } from "../state/live.js";
import { answerOf, briefly } from "./answer.js";
import { correction } from "./correction.js";
import { counterfactual } from "./counterfactual.js";
import { comparables, lessonsCard, nearestCard, wordsCard } from "./evidence.js";

const INPUTS = {
  picture: [drawingPad, "Picture", "Draw, or drop in a file", "Draw something, or drop in a file."],
  photo: [photoChooser, "Photo", "Choose one, or drop it in", "Choose a photo, or drop one in."],
  row: [rowForm, "Row", "The answer follows as you type", "Type or paste a text."],
};

export function trialView(model) {
  const { image, columns, kind, teachable } = model.about;
  const [makeInput, title, hint, invitation] =
    INPUTS[image ? "picture" : columns.some(isPhoto) ? "photo" : "row"];
  const input = makeInput(model.about, edited);
  const reasons = (kind === "forest" ? forestView : boundaryView)(model, () => asking.update());
  const corrector = teachable ? correction(model, input) : null;
  const whatIf = counterfactual(model, input, load);
  const alike =
    kind === "forest" && !image && !columns.some(isEncoded) ? comparables(model, input) : null;
  const answer = h("div.answer.row.apart", { "aria-live": "polite" });
  const evidence = h("div.stack");
  const results = h("div.stack", { hidden: true }, evidence, reasons.element, alike?.element);
  // On a phone the answer is below the keyboard, so a line of it stays at the top of the screen.
  const brief = h("p.brief.row", { "aria-hidden": "true" });
  const onfail = (error) => fill(brief, h("span.wrong", inWords(error)));
  const asking = live(model, [answer, results, brief], ask, show, { onfail });
  const samples = sampleSource(model);
  const sample = repeatButton("Sample", null, () => load(samples.next()));
  sample.hidden = true;
  let [touched, sampledAt] = [Boolean(model.work.row), null];

  /** They come before any answer, since they tell the pad how the model's pictures are drawn. */
  async function takeSamples(signal) {
    const { doubts } = model;
    const rows = await samples.fetch(signal);
    [sampledAt, sample.hidden] = [doubts, !samples.exist()];
    input.imitate?.(rows);
    // An empty picture or text explains nothing, whereas a table's typical row does.
    if (!touched && !sample.hidden && !input.row()) input.load(samples.next());
  }

  const remember = () => touched && model.work.store("row", (model.work.row = input.row()));

  async function ask(signal) {
    if (sampledAt !== model.doubts) await takeSamples(signal);
    remember();
    const row = input.row();
    if (!row || !model.about.nodes) return { row };
    const [predicted, explained] = await Promise.all([
      model.predict({ json: { rows: [row] }, signal }),
      model.call("POST", "/explain", { json: { rows: [row], ...reasons.options(row) }, signal }),
    ]);
    // Someone else has changed the classes, which the description must know.
    if (String(predicted.classes ?? "") !== String(model.about.classes ?? ""))
      await model.refresh({ signal });
    const [explanation] = explained.explanations;
    const prepared = await reasons.prepare?.(explanation, explained.revision, signal);
    return { row, predicted, explanation, prepared, revision: explained.revision };
  }

  function show(result) {
    const { row, predicted, explanation, revision } = result;
    const { about } = model;
    results.hidden = !predicted;
    input.flag?.(predicted?.warnings ?? []);
    corrector?.answered(row, explanation, revision);
    whatIf?.answered(predicted);
    fill(brief, predicted && briefly(about, predicted));
    const first = `This model knows nothing yet. ${invitation} Then say below what it is.`;
    if (!about.nodes) return fill(answer, empty("Teach it its first lesson", first));
    if (!predicted) return fill(answer, empty("No answer yet", invitation));
    fill(answer, answerOf(about, predicted));
    const cards = [wordsCard, lessonsCard, nearestCard].map((of) => of(about, explanation, row));
    fill(evidence, cards);
    reasons.show(result);
  }

  function edited() {
    touched = true;
    corrector?.edited();
    whatIf?.edited();
    alike?.edited();
    asking.soon();
  }

  function load(row) {
    input.load(row);
    edited();
  }

  model.signal.addEventListener("abort", remember);
  if (touched) input.load(model.work.row);

  const entry = card(title, { hint, tools: sample, kind: ".entry" }, input.element);
  const parts = [answer, corrector?.element];
  const verdict = h("section.card.stack.verdict", { "aria-label": "Prediction" }, parts);
  const column = h("div.stack", asking.notice, verdict, results, whatIf?.element);
  const element = h("div.two.input-first.trial", brief, entry, column);
  return { element, load, open: input.open };
}
