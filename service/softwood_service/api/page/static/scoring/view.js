// Scoring a CSV file: every row's prediction, in pages, and as a file to keep.

import { tag } from "../parts/colours.js";
import { button, card, fill, h } from "../parts/dom.js";
import { download, fileButton } from "../parts/files.js";
import { chance, count, range, warningText } from "../parts/format.js";
import { cautions } from "../parts/problems.js";
import { COLUMNS_SHOWN, lastPage, pager, table } from "../parts/table.js";
import { PATIENT } from "../state/api.js";
import { action, live } from "../state/live.js";
import { spreadOf } from "./summary.js";

const PAGE = 25;
const WARNINGS_SHOWN = 3;
const ACCEPT = ".csv,.tsv,.txt,text/csv";
const NOT_CSV = /\.(xls[xm]?|ods|numbers|parquet|npz|zip|gz|pdf|png|jpe?g)$/i;
const SAVING = "From a spreadsheet, use Save As and choose “CSV UTF-8”.";

export function scoringView(model, tryRow) {
  const { work } = model;
  const results = h("div.scored");
  const again = button(".link", "Score it again", () => scoring.update());
  const outdated = h(
    "p.news",
    { hidden: true },
    "The model has changed since this file was scored. ",
    again,
  );
  // A long file is not sent again at each lesson. The page says so, and offers to.
  const scoring = live(model, [results], score, show, { stamp: () => work.file });
  const zone = h(
    "div.dropzone",
    h(
      "div",
      h("h2", "Drop a CSV file here"),
      h("p.muted", "Its header names the model’s columns, in any order. Others are carried along."),
    ),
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
    fill(
      results,
      scored && [
        summary(model.about, scored),
        scored.cells.length > 0 && listing(model, scored, tryRow),
      ],
    );
  }

  model.onCheck(() => (outdated.hidden = scoredAt === null || scoredAt >= model.about.revision));
  return { element: h("div.stack", zone, scoring.notice, outdated, results), open };
}

function unreadable() {
  throw new Error("it cannot be read");
}

function summary(about, { file, reply, numbers }) {
  const { warnings } = reply;
  const save = () =>
    download(
      `${file.name.replace(/\.\w+$/, "")}-predictions.csv`,
      // Without the byte order mark, Excel misreads accents.
      new Blob(["\ufeff", reply.file], { type: "text/csv" }),
    );
  const told = warnings
    .slice(0, WARNINGS_SHOWN)
    .map((each) => `Row ${numbers[each.row]}: ${warningText(each)}`);
  return card(
    file.name,
    { hint: `${count(numbers.length, "row")}, by predicted ${about.targets[0]}` },
    spreadOf(reply),
    h(
      "div.cautions",
      cautions(told),
      warnings.length > told.length &&
        h(
          "p.note",
          `and ${count(warnings.length - told.length, "more warning")}, marked in the rows and in the download`,
        ),
    ),
    button(".wide", "Download predictions", save),
  );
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
    const [read] = about.columns.every(isWords)
      ? []
      : (await model.call("POST", "/rows", options)).rows;
    tryRow(
      about.columns.map((each, at) =>
        isWords(each) ? cells[start][positions[at]] : read[each.name],
      ),
    );
  }

  function line(at) {
    const name = { "aria-label": `Explain row ${numbers[at]}` };
    const doubt = doubts.get(at)?.map(warningText).join("; ");
    return [
      h("td.figure.muted", numbers[at]),
      h(
        "td.strong",
        tag(about, predictions[at]),
        doubt && h("span.badge.doubt", { title: doubt }, "warning"),
        confident?.[at] === false && h("span.badge", "not confident"),
      ),
      classes && h("td.figure", chance(probabilities[at][classes.indexOf(predictions[at])])),
      intervals && h("td.figure", range(intervals[at])),
      cells[at].slice(0, COLUMNS_SHOWN).map((text) => h("td", text)),
      h(
        "td.actions",
        button(".link", "Explain", () => explaining.run(() => explain(at)), name),
      ),
    ];
  }

  function turn(page) {
    file.page = page;
    const heads = [
      h("th.figure", "Row"),
      h("th", "Prediction"),
      classes && h("th.figure", "Probability"),
      intervals && h("th.figure", "Interval"),
      names.slice(0, COLUMNS_SHOWN).map((name) => h("th", name)),
      h("td.actions"),
    ];
    const lines = cells
      .slice(page * PAGE, (page + 1) * PAGE)
      .map((_, at) => line(page * PAGE + at));
    fill(body, table("Predictions by row", heads, lines));
    pages.show(page, cells.length);
  }

  turn(Math.min(file.page, lastPage(cells.length, PAGE)));
  return card(
    "Rows",
    { hint: "Numbered as in a spreadsheet", tools: pages.element },
    explaining.notice,
    body,
  );
}
