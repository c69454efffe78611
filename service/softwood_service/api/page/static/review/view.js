// The review queue: one logged prediction at a time, labelled with one key.

import { button, card, deliberate, empty, fill, h } from "../parts/dom.js";
import { count, label as labelText, sentence, when } from "../parts/format.js";
import { cautions } from "../parts/problems.js";
import { previewOf } from "../parts/rows.js";
import { action, live } from "../state/live.js";
import { newId } from "../state/served.js";
import { warningText } from "../trial/answer.js";
import { choices } from "./choices.js";
import { progressOf } from "./progress.js";

const FETCHED = 8;
const SOURCE = "web page review";

export function reviewView(model) {
  if (!model.about.log_days) return { element: logIsOff("The review queue") };
  const { reviewed } = model.work;
  const [stage, latest, progress, hint] = [
    h("div.stage", { tabindex: -1 }),
    h("div.outcome", { role: "status" }),
    h("div.cards"),
    h("span"),
  ];
  const writing = action();
  // The queue is ranked again after each lesson, while the user reads the next item.
  const stamp = () => (item ? model.stamp : model.checks);
  const fetching = live(model, [], fetchQueue, arrived, { stamp });
  let [item, upcoming, waiting, keys] = [null, [], null, () => {}];

  async function fetchQueue(signal) {
    const since = reviewed.length;
    return {
      since,
      ...(await model.call("GET", "/review", { query: { limit: FETCHED }, signal, seconds: 30 })),
    };
  }

  /** What is on show stays, so that a key never lands on an item that the user has not read. */
  function arrived({ predictions, since, revision, ...reply }) {
    // Those that were dealt with while the server was ranking.
    const late = reviewed.slice(since).filter((each) => !(each.revision <= revision));
    const passed = new Set([item, ...late.map((each) => each.item)].map((each) => each?.id));
    upcoming = predictions.filter(({ id }) => !passed.has(id));
    waiting = Math.max(0, reply.waiting - late.length);
    if (item) showCounts();
    else show(upcoming.shift());
  }

  function show(next) {
    const focused = element.contains(document.activeElement);
    // The id is fixed here, so that trying again after a lost reply cannot teach it twice.
    item = next ? { ...next, lesson: newId() } : null;
    writing.clear();
    const offered = item && choices(model, item, (read) => writing.run(() => teach(read)));
    keys = offered?.onkey ?? (() => {});
    fill(
      stage,
      item
        ? [described(model.about, item), offered.element]
        : waiting
          ? h("p.empty.muted", "Loading…")
          : finished(),
    );
    if (focused) stage.focus({ preventScroll: true });
    skip.hidden = !item;
    showCounts();
  }

  function showCounts() {
    const last = reviewed.at(-1);
    fill(
      hint,
      waiting ? `${count(waiting, "prediction")} waiting, most worth your time first` : null,
    );
    fill(
      progress,
      progressOf(
        model.about,
        reviewed.filter((each) => "label" in each),
      ),
    );
    undo.hidden = !last;
  }

  function record(entry, news) {
    reviewed.push(entry);
    waiting--;
    upcoming = upcoming.filter(({ id }) => id !== entry.item.id);
    fill(latest, news);
    show(upcoming.shift());
  }

  async function teach(read) {
    const [own, given] = [item, await read()];
    if (!given) return;
    const example = { id: own.lesson, prediction: own.id, label: given.label, source: SOURCE };
    const { predicted, revision, warnings } = await model
      .teach(example, given.isNew)
      .catch(passOverIfGone);
    const news = [
      h("span", `Last: ${labelText(model.about, given.label)}`),
      cautions(warnings.map(warningText)),
    ];
    record({ item: own, label: given.label, predicted, revision }, news);
  }

  async function dismiss() {
    const own = item;
    await model.call("DELETE", `/review/${encodeURIComponent(own.id)}`).catch(passOverIfGone);
    record({ item: own }, h("span", "Last: dismissed"));
    fetching.update();
  }

  /** It may have expired, or been erased, since the queue was fetched. */
  function passOverIfGone(error) {
    if (error.status === 404) show(upcoming.shift());
    throw error;
  }

  async function takeBack() {
    const last = reviewed.at(-1);
    if ("label" in last) await model.forget(last.item.lesson, { requeue: true });
    else await model.call("PUT", `/review/${encodeURIComponent(last.item.id)}`);
    reviewed.pop();
    waiting++;
    if (item) upcoming.unshift(item);
    fill(latest, h("span", "Undone"));
    show(last.item);
    fetching.update();
  }

  const shortcut = (text, key, job) =>
    button(
      "",
      [text, h("kbd", { "aria-hidden": "true" }, key)],
      deliberate(() => writing.run(job)),
      { hidden: true, "aria-keyshortcuts": key },
    );
  const [skip, undo] = [shortcut("Dismiss", "D", dismiss), shortcut("Undo", "U", takeBack)];

  function onkeydown(event) {
    const { key, target } = event;
    if (element.hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.closest("input, select, dialog")) return;
    // Enter on a button means that button. On this view's own tab it has nothing else to do.
    if (key === "Enter" && target.closest("button, a:not(.tabs [aria-current])")) return;
    const own = { d: skip, u: undo }[key.toLowerCase()];
    if (own && !own.hidden) own.click();
    else keys(event);
  }

  document.addEventListener("keydown", onkeydown, { signal: model.signal });
  const tools = h("div.buttons", latest, undo, skip);
  const element = h(
    "div.two",
    card("Review", { hint, tools, kind: "queue" }, fetching.notice, writing.notice, stage),
    h("div.stack", progress),
  );
  return { element };
}

function described(about, { id, row, reason, copies, logged_at: at }) {
  const notes = [
    sentence(reason),
    ` Asked ${when(at)}`,
    copies > 1 ? `, and ${count(copies - 1, "more time")}.` : ".",
  ];
  return h(
    "div.item",
    { "aria-live": "polite", "data-id": id },
    previewOf(about, row),
    h("p.note", notes),
  );
}

const finished = () =>
  empty("Nothing to review", "Predictions that others ask for will appear here.");

export function logIsOff(what) {
  const advice = `${what} would come from logged predictions. Whoever runs the server can have it keep them, here for 30 days:`;
  return h(
    "div.card",
    empty("The prediction log is off", advice, "softwood serve models --log-predictions 30"),
  );
}
