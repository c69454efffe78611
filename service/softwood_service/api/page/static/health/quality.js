// How good the answers turned out to be, period by period, and uploading what really happened.

import { andMore, card, choice, facts, fill, h } from "../parts/dom.js";
import { fileButton } from "../parts/files.js";
import { count, midnight, number, percent, sentence } from "../parts/format.js";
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

/** Gives {element, update()}. */
export function qualityCard(model) {
  const { classes, precision, log_days: kept } = model.about;
  const automation = precision ? ["automated", "precision"] : [];
  const offered = classes
    ? ["accuracy", "auc", "log_loss", "calibration_error", ...automation]
    : ["rmse"];
  let [measure, span, latest] = [offered[0], SPANS[kept > 31 ? 1 : 0][0], null];
  const body = h("div.stack");

  function load(signal) {
    const since =
      span.days && new Date(Date.now() - span.days * DAY_MILLISECONDS).toISOString().slice(0, 10);
    return model.call("GET", "/quality", {
      query: { by: span.by, since },
      signal,
      allVersions: true,
      seconds: 60,
    });
  }

  const draw = (reply) => reply && fill(body, described(model.about, (latest = reply), measure));
  // It reads the whole log, so it does not follow every lesson.
  const loading = live(model, [body], load, draw, { stamp: () => `${model.doubts} ${tick(60)}` });
  const tools = h(
    "div.buttons",
    offered.length > 1 &&
      choice(
        "Measure",
        offered.map((each) => [each, MEASURES[each][0]]),
        measure,
        (chosen) => ((measure = chosen), draw(latest)),
      ),
    choice("Period", SPANS, span, (chosen) => ((span = chosen), loading.update())),
  );
  const hint = "Of the answers as they were given, by whichever version served";
  return {
    element: card("Quality", { hint, tools }, loading.notice, body),
    update: loading.update,
  };
}

/** A figure and its 95% interval, as [figure, low, high]; or null. */
function estimate(figures, measure) {
  const figure = figures[measure] ?? null;
  return figure === null ? null : [figure, ...(figures.intervals[measure] ?? [figure, figure])];
}

function inWords(figures, measure) {
  const [figure, low, high] =
    estimate(figures, measure)?.map((each) => MEASURES[measure][1](each)) ?? [];
  return figure ? [figure, low !== high && h("span.muted", ` (${low} to ${high})`)] : "not known";
}

function described({ precision }, { periods, overall }, measure) {
  const { predictions, labelled } = overall;
  if (!predictions) return h("p.muted", "No prediction was logged in this time.");
  const known = periods.some((each) => estimate(each, measure));
  const name = MEASURES[measure][0];
  const heads = ["From", "Predictions", "Outcomes", name].map((each, at) =>
    h(at ? "th.figure" : "th", each),
  );
  const line = (each) => [
    h("td", DAY.format(new Date(each.start))),
    [number(each.predictions), number(each.labelled), inWords(each, measure)].map((text) =>
      h("td.figure", text),
    ),
  ];
  return [
    known && chart(periods, measure),
    !labelled &&
      h("p.muted", "No outcome is in yet. Upload some, or label the random checks under “Review”."),
    facts([
      [name, inWords(overall, measure)],
      [
        "Outcomes in",
        `${number(labelled)} of ${count(predictions, "prediction")} (${percent(labelled / predictions)})`,
      ],
      precision &&
        measure !== "automated" && [MEASURES.automated[0], inWords(overall, "automated")],
      precision &&
        measure !== "precision" && [MEASURES.precision[0], inWords(overall, "precision")],
      precision && ["Promised to be right", `at least ${percent(precision)}`],
    ]),
    h(
      "details",
      h("summary.note", "Each period"),
      table("Each period", heads, periods.toReversed().map(line)),
    ),
  ];
}

/** A dot for each period, on a bar as long as its 95% interval. */
function chart(periods, measure) {
  const [name, write] = MEASURES[measure];
  const all = periods.flatMap((each) => estimate(each, measure) ?? []);
  const [low, high] = [Math.min(...all), Math.max(...all)];
  const times = periods.map(({ start }) => Date.parse(start));
  const place = (value, from, to) => (to > from ? (value - from) / (to - from) : 0.5);
  const marks = periods.map((each, at) => {
    const found = estimate(each, measure);
    if (!found) return null;
    const [figure, from, to] = found.map((value) => place(value, low, high));
    return h("i", {
      title: `${DAY.format(times[at])}: ${write(found[0])}`,
      "--x": place(times[at], times[0], times.at(-1)),
      "--figure": figure,
      "--from": from,
      "--to": to,
    });
  });
  const ends = [...new Set([times[0], times.at(-1)])].map((each) => h("span", DAY.format(each)));
  return h(
    "div.trend",
    { role: "img", "aria-label": `${name} over time, with 95% intervals` },
    h("div.note", h("span", write(high)), h("span", write(low))),
    h("div.periods", h("div", { "--count": periods.length }, marks)),
    h("p.note.ends", ends),
  );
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
      const { recorded, unmatched } = await model.call("POST", "/outcomes", {
        csv,
        query,
        seconds: PATIENT,
      });
      otherwise.value = ""; // The next file must not label thousands of rows unasked.
      const line = ({ reference, prediction, reason }) =>
        sentence(
          `“${reference ?? prediction}” is ${reason.replace("predicted_before", "the date above")}`,
        );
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
    h("label.option", "They are for predictions made before", before),
    h("label.option", "All others before then have the label", otherwise),
  );
  return { element: card("Outcomes", { hint, tools }, options, sending.notice, result), open };
}
