// The taught examples: finding, exporting and deleting them, one by one or by filter.

import { tag } from "../parts/colours.js";
import { ask } from "../parts/dialog.js";
import { button, card, deliberate, empty, fill, h } from "../parts/dom.js";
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
  const [body, hint, done] = [
    h("div", { tabindex: -1 }),
    h("span"),
    h("p.done", { role: "status" }),
  ];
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
    const focused = body.contains(document.activeElement);
    const order = filters.query().suspect ? "most doubtful first" : "newest first";
    fill(
      hint,
      `${count(total, "example")}${filters.isFiltered() ? ` of ${model.about.examples.toLocaleString("en")}` : ""}, ${order}`,
    );
    fill(body, examples.length ? lines(examples) : nothing(filters.isFiltered()));
    if (focused) body.focus();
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
      named("Source", each.source),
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

  async function erase(example) {
    const words = h(
      "p.muted",
      "The model will be as if it had never been taught this. It cannot be undone.",
    );
    if (
      !(await ask(
        "Delete this example?",
        [words, preview(model.about, [example])],
        [[true, "Erase for good", ".primary.danger"]],
      ))
    )
      return;
    await model.forget(example.id);
    fill(done, "Deleted 1 example.");
  }

  /** The server refuses if the filters then match another number than was shown here. */
  async function eraseMatching() {
    const query = filters.query();
    const { deleted } = await model.call("DELETE", "/examples", {
      query: { ...query, dry_run: true },
      seconds: PATIENT,
    });
    const { examples } = await list({ ...query, limit: PREVIEWED });
    const amount = count(deleted, "example");
    const body = [
      h(
        "p.muted",
        "These match the filters. The model will be as if it had never been taught them. It cannot be undone.",
      ),
      preview(model.about, examples),
      deleted > examples.length &&
        h("p.note", `and ${(deleted - examples.length).toLocaleString("en")} more`),
    ];
    if (!(await ask(`Delete ${amount}?`, body, [[true, `Erase ${amount}`, ".primary.danger"]])))
      return;
    await model.write("DELETE", "/examples", {
      query: { ...query, expect: deleted },
      seconds: PATIENT,
    });
    fill(done, `Deleted ${amount}.`);
  }

  async function save() {
    const file = await model.call("GET", "/examples/export", {
      query: filters.query(),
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
