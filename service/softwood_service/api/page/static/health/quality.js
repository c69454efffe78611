// How good the answers turned out to be, period by period, and uploading what really happened.

import { trend } from "../parts/charts.js";
import { andMore, card, choice, facts, fill, h, labelled } from "../parts/dom.js";
import { fileButton } from "../parts/files.js";
import { count, midnight, number, percent } from "../parts/format.js";
import { cautions } from "../parts/problems.js";
import { table } from "../parts/table.js";
import { PATIENT } from "../state/api.js";
import { action, live, tick } from "../state/live.js";

const DAY_MILLISECONDS = 86_400_000;
const UNMATCHED_SHOWN = 5;
/** The server's periods are in UTC. */
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });
const SPANS = [
  [{ by: "day", days: 30 }, "Last 30 days"],
  [{ by: "week", days: 182 }, "Last 26 weeks"],
  [{ by: "month" }, "All, by month"],
];
const MEASURES = {
  accuracy: ["Accuracy", percent],
  auc: ["AUC", number],
  log_loss: ["Log loss", number],
  calibration_error: ["Calibration error", percent],
  automated: ["Share automated", percent],
  precision: ["Right when automated", percent],
  rmse: ["RMSE", number],
};
const OF_CLASSES = ["accuracy", "auc", "log_loss", "calibration_error"];
const AUTOMATION = ["automated", "precision"];

/** Gives {element, update()}. */
export function qualityCard(model) {
  const { classes, precision, log_days: kept } = model.about;
  const offered = classes ? [...OF_CLASSES, ...(precision ? AUTOMATION : [])] : ["rmse"];
  let [measure, span, latest] = [offered[0], SPANS[kept > 31 ? 1 : 0][0], null];
  const body = h("div.stack");

  function load(signal) {
    const start = new Date(Date.now() - span.days * DAY_MILLISECONDS);
    const query = { by: span.by, since: span.days && start.toISOString().slice(0, 10) };
    return model.call("GET", "/quality", { query, signal, allVersions: true, seconds: 60 });
  }

  const draw = (reply) => reply && fill(body, described(model.about, (latest = reply), measure));
  // It reads the whole log, so it does not follow every lesson.
  const { notice, update } = live(model, [body], load, draw, {
    stamp: () => `${model.doubts} ${tick(60)}`,
  });
  const measures = offered.map((each) => [each, MEASURES[each][0]]);
  const onmeasure = (chosen) => ((measure = chosen), draw(latest));
  const tools = h(
    "div.row",
    classes && choice("Measure", measures, measure, onmeasure),
    choice("Period", SPANS, span, (chosen) => ((span = chosen), update())),
  );
  const hint = "Of the answers as they were given, by whichever version served";
  return { element: card("Quality", { hint, tools }, notice, body), update };
}

/** A figure and its 95% interval, as [figure, low, high]; or null. */
function estimate(figures, measure) {
  const figure = figures[measure] ?? null;
  return figure === null ? null : [figure, ...(figures.intervals[measure] ?? [figure, figure])];
}

function inWords(figures, measure) {
  const [figure, low, high] = estimate(figures, measure)?.map(MEASURES[measure][1]) ?? [];
  return figure ? [figure, low !== high && h("span.muted", ` (${low} to ${high})`)] : "not known";
}

function described({ precision, teachable }, { periods, overall }, measure) {
  const { predictions, labelled: outcomes } = overall;
  if (!predictions) return h("p.muted", "No prediction was logged in this time.");
  const advice = `No outcome is in yet. Upload some${teachable ? ", or label the random checks under “Review”" : ""}.`;
  const shown = new Set([measure, ...(precision ? AUTOMATION : [])]);
  const share = `${number(outcomes)} of ${count(predictions, "prediction")}`;
  const each = table("Each period", periods.toReversed(), [
    ["From", ({ start }) => DAY.format(new Date(start))],
    ["Predictions", (period) => number(period.predictions), "td.figure"],
    ["Outcomes", (period) => number(period.labelled), "td.figure"],
    [MEASURES[measure][0], (period) => inWords(period, measure), "td.figure"],
  ]);
  return [
    chart(periods, measure),
    !outcomes && h("p.muted", advice),
    facts([
      ...[...shown].map((name) => [MEASURES[name][0], inWords(overall, name)]),
      precision && ["Promised to be right", `at least ${percent(precision)}`],
      ["Outcomes in", `${share} (${percent(outcomes / predictions)})`],
    ]),
    h("details", h("summary.note", "Each period"), each),
  ];
}

/** A dot for each period, on a bar as long as its 95% interval. */
function chart(periods, measure) {
  const [name, write] = MEASURES[measure];
  const xs = periods.map(({ start }) => Date.parse(start));
  const ys = periods.flatMap((period) => estimate(period, measure) ?? []);
  const lines = periods.flatMap((period, at) => {
    const [figure, from, to] = estimate(period, measure)?.map((y) => [xs[at], y]) ?? [];
    if (!figure) return [];
    const bar = { kind: "interval", from, to, title: `${DAY.format(xs[at])}: ${write(figure[1])}` };
    return [bar, { ...bar, kind: "point", from: figure, to: figure }];
  });
  const captions = [...new Set([xs[0], xs.at(-1)])].map((each) => DAY.format(each));
  const label = `${name} over time, with 95% intervals`;
  return lines.length > 0 && trend(label, lines, { xs, ys, write, captions });
}

/** Gives {element, open(file)}, and calls `onrecorded` after each file. */
export function outcomesCard(model, onrecorded) {
  const [sending, result] = [action({ inTurn: true }), h("div.stack", { role: "status" })];
  const [before, otherwise] = [h("input", { type: "date" }), h("input", { autocomplete: "off" })];

  function open(csv) {
    sending.run(async () => {
      fill(result);
      const query = {
        predicted_before: midnight(before.value) || null,
        otherwise: otherwise.value.trim() || null,
      };
      if (query.otherwise && !query.predicted_before)
        throw new Error("a label for all the others needs the date too");
      const options = { csv, query, seconds: PATIENT };
      const { recorded, unmatched } = await model.call("POST", "/outcomes", options);
      otherwise.value = ""; // The next file must not label thousands of rows unasked.
      const line = ({ reference, prediction, reason }) =>
        `“${reference ?? prediction}” is ${reason.replace("predicted_before", "the date above")}`;
      fill(
        result,
        h("p.done", `Recorded ${count(recorded, "outcome")} from ${csv.name}.`),
        unmatched.length > 0 && h("p", `${count(unmatched.length, "row")} matched no prediction:`),
        cautions(unmatched.slice(0, UNMATCHED_SHOWN).map(line)),
        andMore(unmatched.length - UNMATCHED_SHOWN),
      );
      onrecorded();
    });
  }

  const hint =
    "What later happened: a CSV file with the columns “reference” (or “prediction”) and “label”.";
  const tools = fileButton("", "Upload outcomes", ".csv,.tsv,.txt,text/csv", open);
  const options = h(
    "details",
    h("summary.note", "For references that are scored more than once, or a file of only one label"),
    labelled("They are for predictions made before", before),
    labelled("All others before then have the label", otherwise),
  );
  return { element: card("Outcomes", { hint, tools }, options, sending.notice, result), open };
}
