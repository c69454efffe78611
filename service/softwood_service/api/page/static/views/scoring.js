// Scoring a CSV file: every row's prediction, in pages, and as a file to keep.

import { bars } from "../bars.js";
import { classColour, tag } from "../colours.js";
import { button, card, fill, h } from "../dom.js";
import { csvOf, download, fileButton } from "../files.js";
import { count, number, percent } from "../format.js";
import { problemArea } from "../problems.js";
import { pager, rowCells, rowHeads, table } from "./table.js";

const PAGE = 25;
const FETCHED = 1000;
const BARS = 8;
const ACCEPT = ".csv,.tsv,.txt,text/csv";

export function scoringView(model, tryRow) {
  const problems = problemArea();
  const results = h("div.scored");
  const zone = h(
    "div.dropzone",
    h(
      "div",
      h("h2", "Drop a CSV file here"),
      h("p.muted", "Its header names the model’s columns, in any order. Others are ignored."),
    ),
    fileButton(".primary", "Choose a file", ACCEPT, open),
  );

  function open(file) {
    fill(results, h("p.muted", { role: "status" }, `Scoring ${file.name}…`));
    problems.attempt(async (isLatest) => {
      try {
        // A copy, since later pages send it again and the file may change meanwhile.
        const csv = new Blob([await file.arrayBuffer()]);
        const reply = await model.call("POST", "/predict", { csv });
        const rows = await listing(model, csv, reply, tryRow);
        if (isLatest()) fill(results, summary(model.about, file.name, reply), rows);
      } catch (error) {
        if (isLatest()) fill(results);
        error.message = `cannot score ${file.name}: ${error.message}`;
        throw error;
      }
    });
  }

  return { element: h("div.stack", zone, problems.element, results), open };
}

function summary(about, name, reply) {
  const total = reply.predictions.length;
  const groups = total ? (reply.classes ? byClass(reply) : byRange(reply)) : [];
  const largest = Math.max(...groups.map(({ rows }) => rows));
  const items = groups.map((each) => ({
    ...each,
    share: each.rows / largest,
    text: each.rows.toLocaleString("en"),
  }));
  const save = () =>
    download(`${name.replace(/\.\w+$/, "")}-predictions.csv`, csvOf(lines(about, reply)));
  const hint = `${count(total, "row")}, by predicted ${about.targets[0]}`;
  return card(
    name,
    { hint },
    bars("Predictions", items),
    button(".wide", "Download predictions", save),
  );
}

function byClass({ classes, predictions }) {
  const counts = new Map(classes.map((each) => [each, 0]));
  for (const each of predictions) counts.set(each, counts.get(each) + 1);
  const groups = classes
    .map((each, at) => ({ name: String(each), rows: counts.get(each), colour: classColour(at) }))
    .sort((one, other) => other.rows - one.rows);
  const rest = groups.splice(groups.length > BARS + 2 ? BARS : Infinity);
  const rows = rest.reduce((sum, each) => sum + each.rows, 0);
  return rest.length ? [...groups, { name: "all others", rows, colour: classColour(-1) }] : groups;
}

function byRange({ predictions }) {
  const values = Float64Array.from(predictions, (each) => [each].flat()[0]).sort();
  const [low, step] = [values[0], (values.at(-1) - values[0]) / BARS];
  if (!step) return [{ name: number(low), rows: values.length }];
  const groups = Array.from({ length: BARS }, (_, at) => ({
    name: `${number(low + at * step)} to ${number(low + (at + 1) * step)}`,
    rows: 0,
  }));
  for (const value of values) groups[Math.min(BARS - 1, Math.floor((value - low) / step))].rows++;
  return groups;
}

function lines({ targets }, { predictions, classes = [], probabilities }) {
  const names = targets.length > 1 ? targets.map((each) => `prediction_${each}`) : ["prediction"];
  return [
    [...names, ...classes.map((each) => `probability_${each}`)],
    ...predictions.map((each, at) => [each, probabilities?.[at] ?? []].flat()),
  ];
}

async function listing(model, csv, { predictions, classes, probabilities }, tryRow) {
  const about = { ...model.about, classes };
  const problems = problemArea();
  const body = h("div");
  const pages = pager((page) => problems.attempt((isLatest) => show(page, isLatest)));
  let held = { start: 0, rows: [] };

  async function show(page, isLatest) {
    const [start, end] = [page * PAGE, Math.min((page + 1) * PAGE, predictions.length)];
    if (start < held.start || end > held.start + held.rows.length) {
      const query = { start, limit: FETCHED };
      held = { start, rows: (await model.call("POST", "/rows", { csv, query })).rows };
    }
    if (!isLatest()) return;
    const shown = held.rows.slice(start - held.start, end - held.start).map((row, offset) => {
      const at = start + offset;
      const chance = classes && probabilities[at][classes.indexOf(predictions[at])];
      return [
        h("td.figure.muted", at + 1),
        h("td.strong", tag(about, predictions[at])),
        classes && h("td.figure", percent(Math.min(chance, 1 - 1e-9))),
        h(
          "td",
          button(".link", "Explain", () => tryRow(row), { "aria-label": `Explain row ${at + 1}` }),
        ),
        rowCells(about, row),
      ];
    });
    const heads = [
      h("th.figure", "Row"),
      h("th", "Prediction"),
      classes && h("th.figure", "Probability"),
      h("td"),
    ];
    fill(body, table("Predictions by row", [heads, rowHeads(about)], shown));
    const range = `${(start + 1).toLocaleString("en")}–${end.toLocaleString("en")}`;
    pages.show(
      page,
      end < predictions.length,
      `${range} of ${predictions.length.toLocaleString("en")}`,
    );
  }

  if (!predictions.length) return null;
  await show(0, () => true);
  return card(
    "Rows",
    { hint: "As the model read them", tools: pages.element },
    problems.element,
    body,
  );
}
