// Trying one row: the input on one side, and on the other the answer and its reasons.

import { boundaryView } from "../boundary/view.js";
import { button, card, fill, h } from "../dom.js";
import { forestView } from "../forest/view.js";
import { rowForm } from "../inputs/form.js";
import { drawingPad } from "../inputs/pad.js";
import { sampleSource } from "../inputs/samples.js";
import { problemArea } from "../problems.js";
import { answerOf } from "./answer.js";
import { correction } from "./correction.js";

const PAUSE_MILLISECONDS = 120;

export function trialView(model, signal) {
  const { image, kind } = model.about;
  const problems = problemArea();
  const input = (image ? drawingPad : rowForm)(model.about, askSoon, problems);
  const reasons = (kind === "forest" ? forestView : boundaryView)(model, ask, signal);
  const corrector = kind === "boundary" ? correction(model, input.row) : null;
  const answer = h("div.answer", { "aria-live": "polite" });
  const verdict = h(
    "section.card.verdict",
    { "aria-label": "Prediction" },
    answer,
    corrector?.element,
  );
  const results = h("div.results.stale", verdict, reasons.element);
  const samples = sampleSource(model);
  const sample = button("", "Sample", () => load(samples.next()), { hidden: true });
  let [timer, touched, waiting, edited] = [null, false, false, false];

  function ask() {
    return problems.attempt(async (isLatest) => {
      clearTimeout(timer);
      [timer, waiting, edited] = [null, true, false];
      results.ariaBusy = "true";
      const row = input.row();
      try {
        const [predicted, explained] = await Promise.all([
          model.call("POST", "/predict", { json: { rows: [row] } }),
          model.call("POST", "/explain", { json: { rows: [row], ...reasons.options() } }),
        ]);
        // Someone else has taught a class or deployed a version, which the description must know.
        const { classes, version } = model.about;
        if (predicted.classes?.length !== classes?.length || predicted.version !== version) {
          await model.refresh();
        }
        if (!isLatest()) return;
        fill(answer, answerOf(model.about, predicted));
        corrector?.answered(predicted);
        await reasons.show(explained.explanations[0], row, explained.revision, isLatest);
        if (isLatest()) results.classList.remove("stale");
      } catch (error) {
        if (isLatest()) results.classList.add("stale");
        throw error;
      } finally {
        waiting = false;
        if (edited) askSoon();
        else if (isLatest()) results.ariaBusy = "false";
      }
    });
  }

  /** While a slider is dragged, answers keep coming, but only as fast as the server gives them. */
  function askSoon() {
    touched = edited = true;
    results.ariaBusy = "true";
    if (!waiting) timer ??= setTimeout(ask, PAUSE_MILLISECONDS);
  }

  function load(row) {
    touched = true;
    input.load(row);
    ask();
  }

  model.addEventListener("change", askSoon);
  window.addEventListener("keychange", ask, { signal });
  problems.attempt(async () => {
    sample.hidden = !(await samples.exist());
    // A blank picture explains nothing, whereas a table's typical row does.
    if (image && !sample.hidden && !touched) input.load(samples.next());
    if (!touched) ask();
  });

  const hint = image ? "Draw, or drop in a file" : "The answer follows as you type";
  const entry = card(
    image ? "Picture" : "Row",
    { hint, tools: sample, kind: "entry" },
    input.element,
  );
  const column = h("div.stack", problems.element, results);
  return { element: h("div.trial", entry, column), load, open: input.open };
}
