// The taught examples: finding, exporting and deleting them, one by one or by filter.

import { tag } from "../parts/colours.js";
import { ask } from "../parts/dialog.js";
import { andMore, button, card, deliberate, empty, fill, h } from "../parts/dom.js";
import { download } from "../parts/files.js";
import { count, label, percent, when } from "../parts/format.js";
import { isPhoto, previewOf } from "../parts/rows.js";
import { lastPage, pager, rowCells, rowHeads, table } from "../parts/table.js";
import { PATIENT } from "../state/api.js";
import { action, live } from "../state/live.js";
import { classesCard } from "./classes.js";
import { filterFields } from "./filters.js";

const PAGE = 25;
const PREVIEWED = 3;
/** The support below which the server lists an example as suspect. */
const DOUBTFUL = 0.1;

export function examplesView(model, tryRow) {
  const hasClasses = model.about.task === "classification";
  const shown = model.about.columns.some(isPhoto);
  const [body, hint, done] = [h("div"), h("span"), h("p.done", { role: "status" })];
  const filters = filterFields(
    model.work.filters,
    hasClasses,
    () => (forgetNews(), (page = 0), listing.soon()),
  );
  const pages = pager(PAGE, (wanted) => (forgetNews(), (page = wanted), listing.update()));
  const classes = hasClasses && classesCard(model);
  const writing = action();
  const act = (job) => deliberate(() => (forgetNews(), writing.run(job)));
  const eraseAll = button(".danger", "Delete these…", act(eraseMatching), { hidden: true });
  const tools = h("div.buttons", button("", "Export", act(save)), eraseAll);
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
    fill(
      hint,
      `${count(total, "example")}${filters.isFiltered() ? ` of ${model.about.examples.toLocaleString("en")}` : ""}, ${order}`,
    );
    fill(body, examples.length ? lines(examples) : nothing(filters.isFiltered()));
    eraseAll.hidden = !total || !filters.isFiltered();
    pages.show(page, total);
    filters.offer(summary);
    if (classes) classes.show(summary.labels);
  }

  function lines(examples) {
    const { about } = model;
    const width = [rowHeads(about)].flat(2).filter(Boolean).length;
    const heads = [
      h("th", "Label"),
      rowHeads(about),
      ["It had said", "Support", "Taught", "Source"].map((each) => h("th", each)),
      h("td.actions"),
    ];
    const named = (name, text) => h("td.muted", { "data-name": name }, text);
    const line = (each) => [
      h(
        "td.strong",
        { title: `Example ${each.id}` },
        labelOf(about, each),
        each.support !== null && each.support < DOUBTFUL && h("span.badge.doubt", "doubtful"),
        each.retired && h("span.badge", "retired"),
      ),
      each.unfit
        ? h("td.unfit", { colspan: width }, `This version cannot read it: ${each.unfit}`)
        : rowCells(about, each.row),
      named("It had said", !each.unfit && each.predicted !== null && label(about, each.predicted)),
      named("Support", each.support !== null && percent(each.support)),
      named("Taught", when(each.taught_at)),
      named(
        "Source",
        [each.source, each.taught_by && `by ${each.taught_by}`].filter(Boolean).join(", ") || null,
      ),
      h(
        "td.actions",
        !each.unfit &&
          button(
            ".link",
            "Try",
            act(() => tryExample(each)),
          ),
        button(
          ".link.danger",
          "Delete",
          act(() => erase(each)),
        ),
      ),
    ];
    return table("Taught examples", heads, examples.map(line), { stacks: true });
  }

  /** A listed photo is only a thumbnail, which is not the row that was taught. */
  async function tryExample({ id, row }) {
    const whole =
      shown && (await list({ search: id, shown: false })).examples.find((each) => each.id === id);
    tryRow(whole ? whole.row : row);
  }

  /** Resolves to the delete's options, or to null if the user cancels. */
  async function confirm(examples, total) {
    const [amount, them] = [count(total, "example"), total > 1 ? "them" : "it"];
    const requeue = h("input", { type: "checkbox" });
    const body = [
      h(
        "p.muted",
        `The model will be as if it had never been taught ${them}. This cannot be undone.`,
      ),
      preview(model.about, examples),
      andMore(total - examples.length),
      model.about.log_days && [
        h("p.muted", "The logged prediction that an example came from is erased with it."),
        h("label.check", requeue, "Keep the prediction, and put it back in the review queue"),
      ],
    ];
    const answers = [[true, total > 1 ? `Erase ${amount}` : "Erase for good", ".primary.danger"]];
    return (await ask(`Delete ${amount}?`, body, answers)) && { requeue: requeue.checked };
  }

  async function erase(example) {
    const options = await confirm([example], 1);
    if (!options) return;
    await model.forget(example.id, options);
    fill(done, "Deleted 1 example.");
  }

  /** The server refuses if the filters then match another number than was shown here. */
  async function eraseMatching() {
    const query = filters.query();
    const { examples, total } = await list({ ...query, start: 0, limit: PREVIEWED });
    const options = await confirm(examples, total);
    if (!options) return;
    await model.write("DELETE", "/examples", {
      query: { ...query, ...options, expect: total },
      seconds: PATIENT,
    });
    fill(done, `Deleted ${count(total, "example")}.`);
  }

  /** All that the list shows, so that an export is a copy of what Delete would erase. */
  async function save() {
    const file = await model.call("GET", "/examples/export", {
      query: { ...filters.query(), keep_retired: true },
      asFile: true,
      seconds: PATIENT,
    });
    download(`${model.name}-${file.name}`, file);
  }

  const taught = card(
    "Taught examples",
    { hint, tools },
    filters.element,
    listing.notice,
    writing.notice,
    done,
    body,
    pages.element,
  );
  return { element: h("div.stack", taught, classes && classes.element) };
}

const labelOf = (about, each) => (each.unfit ? JSON.stringify(each.label) : tag(about, each.label));

function preview(about, examples) {
  const line = (each) =>
    h(
      "li",
      !each.unfit && previewOf(about, each.row, 4),
      h("div.said", h("b", labelOf(about, each)), h("span.note", each.source)),
    );
  return h("ul.cases", examples.map(line));
}

function nothing(filtered) {
  if (filtered) return empty("No example matches", "Try fewer filters.");
  return empty(
    "Nothing taught yet",
    "When an answer is wrong, say what it should be under “Try it” or “Review”. The model learns at once.",
  );
}
