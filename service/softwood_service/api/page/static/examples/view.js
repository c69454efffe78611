// The taught examples: finding, exporting and deleting them, one by one or by filter.

import { tag } from "../parts/colours.js";
import { confirm } from "../parts/dialog.js";
import { andMore, button, card, checkbox, empty, fill, h } from "../parts/dom.js";
import { download } from "../parts/files.js";
import { cell, count, label, percent, when, whole } from "../parts/format.js";
import { caseList, cellsOf, isPhoto, takesPictures, thumbnailOf } from "../parts/rows.js";
import { COLUMNS_SHOWN, lastPage, pager, table } from "../parts/table.js";
import { PATIENT } from "../state/api.js";
import { action, live } from "../state/live.js";
import { classesCard } from "./classes.js";
import { filterForm } from "./filters.js";

const PAGE = 25;
const PREVIEWED = 3;
/** The support below which the server lists an example as suspect. */
const DOUBTFUL = 0.1;

export function examplesView(model, tryRow) {
  const shown = model.about.columns.some(isPhoto);
  const [body, hint, done] = [h("div"), h("span"), h("p.done", { role: "status" })];
  const filters = filterForm(model, () => (forgetNews(), (page = 0), listing.soon()));
  const pages = pager(PAGE, (wanted) => (forgetNews(), (page = wanted), listing.update()));
  const classes = model.about.task === "classification" && classesCard(model);
  const writing = action({ inTurn: true });
  const verb = (kind, text, job) => button(kind, text, () => (forgetNews(), writing.run(job)));
  const eraseAll = verb(".danger", "Delete these…", eraseMatching);
  eraseAll.hidden = true;
  const listing = live(model, [body], load, show);
  let [page, summary] = [0, null];

  function forgetNews() {
    fill(done);
    writing.clear();
  }

  const list = (query, signal) =>
    model.call("GET", "/examples", { query: { order: "newest", shown, ...query }, signal });

  async function load(signal) {
    const { stamp } = model;
    if (summary?.stamp !== stamp)
      summary = { stamp, ...(await model.call("GET", "/examples/summary", { signal })) };
    const reply = await list({ ...filters.query(), start: page * PAGE, limit: PAGE }, signal);
    if (page <= lastPage(reply.total, PAGE)) return reply;
    page = lastPage(reply.total, PAGE);
    return load(signal);
  }

  function show({ examples, total }) {
    const order = filters.query().suspect ? "most doubtful first" : "newest first";
    const ofAll = filters.isFiltered() && ` of ${whole(model.about.examples)}`;
    fill(hint, count(total, "example"), ofAll, `, ${order}`);
    fill(body, examples.length ? lines(examples) : nothing(filters.isFiltered()));
    eraseAll.hidden = !total || !filters.isFiltered();
    pages.show(page, total);
    filters.offer(summary);
    if (classes) classes.show(summary.labels);
  }

  function lines(examples) {
    const { about } = model;
    const predicted = (each) =>
      !each.unfit && each.predicted !== null && label(about, each.predicted);
    // A key from the server's environment is named after its variable, which says nothing here.
    const by = (name) => name && !name.startsWith("SOFTWOOD_") && `by ${name}`;
    const source = (each) => [each.source, by(each.taught_by)].filter(Boolean).join(", ") || null;
    const verbs = (each) => [
      !each.unfit && verb(".link", "Try", () => tryExample(each)),
      verb(".link.danger", "Delete", () => erase(each)),
    ];
    const columns = [
      ["Label", (each) => [labelOf(about, each), remarks(each)], "td.strong.wraps"],
      ...rowColumns(about),
      ["It had said", predicted, "td.muted"],
      ["Support", ({ support }) => support !== null && percent(support), "td.muted"],
      ["Taught", (each) => when(each.taught_at), "td.muted"],
      ["Source", source, "td.muted"],
      ["", verbs, "td.actions"],
    ];
    return table("Taught examples", examples, columns, ".stacked");
  }

  /** A listed photo is only a thumbnail, which is not the row that was taught. */
  async function tryExample({ id, row }) {
    if (!shown) return tryRow(row);
    const { examples } = await list({ search: id, shown: false });
    tryRow(examples.find((each) => each.id === id)?.row ?? row);
  }

  /** Resolves to the delete's options, or to null if the user cancels. */
  async function confirmDelete(examples, total) {
    const { about } = model;
    const [amount, them] = [count(total, "example"), total > 1 ? "them" : "it"];
    const requeue = checkbox("Keep the prediction, and put it back in the review queue");
    const cases = examples.map((each) => {
      const row = !each.unfit && each.row;
      return { id: each.id, row, label: labelOf(about, each), note: each.source };
    });
    const body = [
      h("p", `The model will be as if it had never been taught ${them}. This cannot be undone.`),
      caseList(about, cases, 4),
      andMore(total - examples.length),
      about.log_days && [
        "The logged prediction that an example came from is erased with it.",
        requeue,
      ],
    ];
    const verb = total > 1 ? `Erase ${amount}` : "Erase for good";
    const confirmed = await confirm(`Delete ${amount}?`, body, verb, ".danger");
    return confirmed && { requeue: requeue.control.checked };
  }

  async function erase(example) {
    const options = await confirmDelete([example], 1);
    if (!options) return;
    await model.forget(example.id, options);
    fill(done, "Deleted 1 example.");
  }

  /** The server refuses if the filters then match another number than was shown here. */
  async function eraseMatching() {
    const query = filters.query();
    const { examples, total } = await list({ ...query, start: 0, limit: PREVIEWED });
    const options = await confirmDelete(examples, total);
    if (!options) return;
    const deleting = { ...query, ...options, expect: total };
    await model.write("DELETE", "/examples", { query: deleting, seconds: PATIENT });
    fill(done, `Deleted ${count(total, "example")}.`);
  }

  /** All that the list shows, so that an export is a copy of what Delete would erase. */
  async function save() {
    const options = { query: { ...filters.query(), keep_retired: true }, seconds: PATIENT };
    const file = await model.call("GET", "/examples/export", { ...options, asFile: true });
    download(`${model.name}-${file.name}`, file);
  }

  const tools = h("div.row", verb("", "Export", save), eraseAll);
  const parts = [filters.element, listing.notice, writing.notice, done, body, pages.element];
  const taught = card("Taught examples", { hint, tools }, parts);
  return { element: h("div.stack", taught, classes && classes.element) };
}

const labelOf = (about, each) => (each.unfit ? JSON.stringify(each.label) : tag(about, each.label));

const remarks = ({ support, retired, unfit }) => [
  support !== null && support < DOUBTFUL && h("span.badge.doubt", "doubtful"),
  retired && h("span.badge", "retired"),
  unfit && h("p.wrong", `This version cannot read it: ${unfit}`),
];

/** The columns of a table that show each example's row, if this version can read it. */
function rowColumns(about) {
  const ifFit = (draw) => (each) => !each.unfit && draw(each.row);
  if (takesPictures(about)) return [["Picture", ifFit((row) => thumbnailOf(about, row))]];
  const shown = about.columns.slice(0, COLUMNS_SHOWN).map(({ name, type }, at) => {
    const content = (row) => h("bdi", cell(cellsOf(about, row)[at]));
    return [name, ifFit(content), { number: "td.figure", text: "td.text" }[type]];
  });
  const more = about.columns.length - shown.length;
  return [...shown, more > 0 && [`and ${more} more`, () => "…"]];
}

function nothing(filtered) {
  if (filtered) return empty("No example matches", "Try fewer filters.");
  const advice = "When an answer is wrong, say what it should be under “Try it” or “Review”.";
  return empty("Nothing taught yet", `${advice} The model learns at once.`);
}
