// Scoring a CSV file: every row's prediction, in pages, and as a file to keep.

import { bars, classBars } from "../parts/charts.js";
import { tag } from "../parts/colours.js";
import { button, card, fill, h } from "../parts/dom.js";
import { download, fileButton } from "../parts/files.js";
import { chance, count, number, range, warningText, whole } from "../parts/format.js";
import { cautions } from "../parts/problems.js";
import { COLUMNS_SHOWN, lastPage, pager, table } from "../parts/table.js";
import { PATIENT } from "../state/api.js";
import { action, live } from "../state/live.js";

const PAGE = 25;
const BARS = 8;
const WARNINGS_SHOWN = 3;
const ACCEPT = ".csv,.tsv,.txt,text/csv";
const NOT_CSV = /\.(xls[xm]?|ods|numbers|parquet|npz|zip|gz|pdf|png|jpe?g)$/i;
const SAVING = "From a spreadsheet, use Save As and choose “CSV UTF-8”.";

export function scoringView(model, tryRow) {
  const { work } = model;
  const results = h("div.two.input-first.scored");
  const again = button(".link", "Score it again", () => scoring.update());
  const changed = "The model has changed since this file was scored. ";
  const outdated = h("p.caution", { hidden: true }, changed, again);
  // A long file is not sent again at each lesson. The page says so, and offers to.
  const scoring = live(model, [results], score, show, { stamp: () => work.file });
  const advice = "Its header names the model’s columns, in any order. Others are carried along.";
  const invitation = h("div", h("h2", "Drop a CSV file here"), h("p.muted", advice));
  const zone = h(
    "div.dropzone.row",
    invitation,
    fileButton(".primary", "Choose a file", ACCEPT, open),
  );
  let scoredAt = null;

  function open(file) {
    // A copy, since the file is sent again later and may change meanwhile.
    work.file = { name: file.name, bytes: file.arrayBuffer(), page: 0 };
    show(null);
    scoring.update();
  }

  async function score(signal) {
    const { file } = work;
    if (!file) return null;
    try {
      if (NOT_CSV.test(file.name))
        throw Object.assign(new Error("it is not a CSV file"), { status: 400 });
      const csv = new Blob([await file.bytes.catch(unreadable)]);
      const send = (route) => model.call("POST", route, { csv, signal, seconds: PATIENT });
      return { file, csv, reply: await send("/scored"), ...(await send("/cells")) };
    } catch (error) {
      if (error.status === 400 && !/column|row \d/.test(error.message)) error.advice = SAVING;
      throw Object.assign(error, { message: `cannot score ${file.name}: ${error.message}` });
    }
  }

  function show(scored) {
    scoredAt = scored?.reply.revision ?? null;
    outdated.hidden = true;
    results.replaceChildren();
    if (scored) results.append(summary(model.about, scored));
    if (scored?.cells.length) results.append(listing(model, scored, tryRow));
  }

  model.onCheck(() => (outdated.hidden = scoredAt === null || scoredAt >= model.about.revision));
  return { element: h("div.stack", zone, scoring.notice, outdated, results), open };
}

function unreadable() {
  throw new Error("it cannot be read");
}

function summary(about, { file, reply, numbers }) {
  const { warnings } = reply;
  // Without the byte order mark, Excel misreads accents.
  const csv = () => new Blob(["\ufeff", reply.file], { type: "text/csv" });
  const save = () => download(`${file.name.replace(/\.\w+$/, "")}-predictions.csv`, csv());
  const told = warnings
    .slice(0, WARNINGS_SHOWN)
    .map((each) => `Row ${numbers[each.row]}: ${warningText(each)}`);
  const more = `and ${count(warnings.length - told.length, "more warning")}`;
  return card(
    file.name,
    { hint: `${count(numbers.length, "row")}, by predicted ${about.targets[0]}` },
    numbers.length > 0 && (reply.classes ? byClass(reply) : byRange(reply)),
    cautions(told),
    warnings.length > told.length && h("p.note", `${more}, marked in the rows and in the download`),
    button("", "Download predictions", save),
  );
}

function byClass({ classes, predictions }) {
  const groups = Map.groupBy(predictions, (each) => each);
  const counts = classes.map((each) => groups.get(each)?.length ?? 0);
  return classBars("Predictions", classes, counts, { most: BARS + 2, write: whole });
}

function byRange({ predictions }) {
  const values = Float64Array.from(predictions, (each) => [each].flat()[0]).sort();
  const [low, step] = [values[0], (values.at(-1) - values[0]) / BARS];
  const name = (at) => (step ? range([low + at * step, low + (at + 1) * step]) : number(low));
  const groups = Array.from({ length: step ? BARS : 1 }, (_, at) => ({
    name: name(at),
    amount: 0,
  }));
  for (const value of values)
    groups[Math.min(BARS - 1, Math.floor((value - low) / step) || 0)].amount++;
  return bars("Predictions", groups, whole);
}

function listing(model, { file, csv, reply, names, cells, positions, numbers }, tryRow) {
  const { predictions, classes, probabilities, intervals, confident, warnings } = reply;
  const about = { ...model.about, classes };
  const doubts = Map.groupBy(warnings, ({ row }) => row);
  const [body, explaining, pages] = [h("div"), action(), pager(PAGE, turn)];

  /** How a number or a date is meant depends on the rest of the file, so the server reads those. */
  async function explain(start) {
    const isWords = ({ type }) => type === "text" || type === "category";
    const options = { csv, query: { start, limit: 1 }, seconds: PATIENT };
    const read = about.columns.every(isWords) ? null : await model.call("POST", "/rows", options);
    const cell = (column, at) =>
      isWords(column) ? cells[start][positions[at]] : read.rows[0][column.name];
    tryRow(about.columns.map(cell));
  }

  function answer(at) {
    const doubt = doubts.get(at)?.map(warningText).join("; ");
    return [
      tag(about, predictions[at]),
      doubt && h("span.badge.doubt", { title: doubt }, "warning"),
      confident?.[at] === false && h("span.badge", "not confident"),
    ];
  }

  const probability = (at) => chance(probabilities[at][classes.indexOf(predictions[at])]);
  const explainer = (at) =>
    button(
      ".link",
      "Explain",
      () => explaining.run(() => explain(at)),
      `Explain row ${numbers[at]}`,
    );
  const columns = [
    ["Row", (at) => numbers[at], "td.figure.muted"],
    ["Prediction", answer, "td.strong.wraps"],
    classes && ["Probability", probability, "td.figure"],
    intervals && ["Interval", (at) => range(intervals[at]), "td.figure"],
    ...names.slice(0, COLUMNS_SHOWN).map((name, column) => [name, (at) => cells[at][column]]),
    ["", explainer, "td.actions"],
  ];

  function turn(page) {
    file.page = page;
    const shown = [...cells.keys()].slice(page * PAGE, (page + 1) * PAGE);
    fill(body, table("Predictions by row", shown, columns));
    pages.show(page, cells.length);
  }

  turn(Math.min(file.page, lastPage(cells.length, PAGE)));
  const hint = "Numbered as in a spreadsheet";
  return card("Rows", { hint, tools: pages.element }, explaining.notice, body);
}
