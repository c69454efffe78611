// The review queue: one logged prediction at a time, labelled with one key.

import { card, empty, fill, h } from "../parts/dom.js";
import { count, label as labelText, sentence, warningText, when } from "../parts/format.js";
import { cautions, logIsOff, problemBox } from "../parts/problems.js";
import { previewOf } from "../parts/rows.js";
import { action, live, tick } from "../state/live.js";
import { newId } from "../state/served.js";
import { choices, key } from "./choices.js";
import { keyListener } from "./keys.js";
import { progressOf } from "./progress.js";
import { ReviewQueue } from "./queue.js";

/** Few, since the server keeps them from other reviewers, and each lesson changes the ranking. */
const FETCHED = 4;
const RENEW_SECONDS = 60;

export function reviewView(model) {
  if (!model.about.log_days) return { element: logIsOff("The review queue") };
  const queue = (model.work.review ??= new ReviewQueue(model.work));
  const [hint, latest, progress] = [h("span"), h("div.row", { role: "status" }), h("div")];
  const [deciding, trouble] = [action({ inTurn: true }), problemBox()];
  const offered = choices(model, answer);
  const { fields } = offered;
  const subject = h("div", { "aria-live": "polite" });
  const stage = h(
    "div.stage.stack",
    { id: "review-stage", tabindex: -1 },
    subject,
    offered.element,
  );
  let shownId;

  // Asking again also renews this reviewer's hold on the items.
  const renewal = () => (queue.state.items.length ? tick(RENEW_SECONDS) : model.checks);
  const fetching = live(model, [], fetchItems, (event) => queue.dispatch(event), {
    stamp: () => `${model.stamp} ${queue.state.sent} ${renewal()}`,
    onfail: (error) => error.needsKey && queue.dispatch({ type: "locked" }),
  });

  async function fetchItems(signal) {
    const [since, basis] = [queue.state.sent, `${model.version} ${model.about.classes}`];
    const query = { limit: FETCHED, reviewer: reviewer() };
    const reply = await model.call("GET", "/review", { query, signal, seconds: 30 });
    const items = reply.predictions.map((each) => ({ ...each, basis }));
    return { type: "fetched", items, waiting: reply.waiting, since, at: Date.now() };
  }

  /** `read` is as for `choices`. An answer with no label is a dismissal. */
  function answer(read) {
    const [item] = queue.state.items;
    if (!item) return;
    deciding.run(async () => {
      const given = queue.state.items[0]?.id === item.id && (await read());
      if (given) queue.dispatch({ type: "answered", step: { id: newId(), item, ...given } });
    });
  }

  const dismiss = () => answer(async () => ({}));

  function undo() {
    deciding.run(async () => {
      const step = queue.state.steps.at(-1);
      if (!step) return;
      // After a reload the page no longer has the row, and the log may not either.
      const path = `/predictions/${encodeURIComponent(step.item.id)}`;
      const ifGone = (error) => (error.status === 404 ? {} : Promise.reject(error));
      const { row } = step.item.row ? step.item : await model.call("GET", path).catch(ifGone);
      if (step.id === queue.state.steps.at(-1)?.id) queue.dispatch({ type: "undone", row });
    });
  }

  const setTyped = (typed) => queue.dispatch({ type: "typed", typed });
  const onkeydown = keyListener(offered, {
    hasItem: () => queue.state.items.length > 0,
    type(text) {
      setTyped(fields.map(({ value }, at) => (at ? value : value + text)));
      fields[0].focus();
    },
    clear() {
      setTyped([]);
      stage.focus();
    },
    dismiss,
    undo,
  });

  function render() {
    const { about } = model;
    const { items, typed, steps, commands, waiting, error } = queue.state;
    const [item] = items;
    if (item?.id !== shownId && stage.contains(document.activeElement))
      stage.focus({ preventScroll: true });
    shownId = item?.id;
    fill(subject, item ? described(about, item) : nothing(queue.state));
    for (const [at, field] of fields.entries())
      if (field.value !== (typed[at] ?? "")) field.value = typed[at] ?? "";
    offered.element.hidden = !item;
    if (item) offered.show(item);
    fill(hint, waiting > 0 && `${count(waiting, "prediction")} waiting`);
    fill(latest, news(about, steps.at(-1), commands.length));
    const taught = steps.filter((each) => "predicted" in each);
    fill(progress, progressOf(about, taught));
    [skip.ariaDisabled, back.ariaDisabled] = [String(!item), String(!steps.length)];
    if (!error) trouble.clear();
    else trouble.show(unsaved(error), () => queue.send());
  }

  // They never move or vanish, so a second tap lands on the same button. The focus goes back to the
  // item, or the next Enter would press the button again.
  function shortcut(text, letter, act) {
    const refocus = (event) => event.detail && stage.focus({ preventScroll: true });
    const onclick = (event) => (act(event), refocus(event));
    const free = !offered.isName(letter) && letter;
    return h("button", { onclick, "aria-keyshortcuts": free }, text, " ", free && key(letter));
  }

  // A double click on Dismiss would dismiss an item that was never read.
  const skip = shortcut("Dismiss", "D", (event) => event.detail > 1 || dismiss());
  const back = shortcut("Undo", "U", undo);
  const heading = { hint, tools: h("div.row", back, skip), kind: ".queue" };
  const notices = [fetching.notice, deciding.notice, trouble.element];
  const element = h("div.two", card("Review", heading, notices, stage, latest), progress);

  const { signal } = model;
  document.addEventListener("keydown", (event) => element.hidden || onkeydown(event), { signal });
  stage.addEventListener("input", () => {
    deciding.clear();
    setTyped(fields.map(({ value }) => value));
  });
  queue.attach(model, render);
  model.watch(render);
  model.onCheck(() => queue.state.error?.needsKey || queue.send());
  return { element };
}

/** The name under which the server holds this tab's items. */
function reviewer() {
  return (sessionStorage["softwood.reviewer"] ??= newId());
}

function described(about, { id, reference, row, reason, copies, logged_at: at }) {
  const notes = [
    reason === "audit" ? "A random check, which measures the model." : sentence(reason),
    ` Asked ${reference ? `about “${reference}” ` : ""}${when(at)}`,
    copies > 1 ? `, and ${count(copies - 1, "more time")}.` : ".",
  ];
  return h(
    "div.item.stack.apart",
    { key: id, "data-id": id },
    previewOf(about, row),
    h("p.note", notes),
  );
}

function nothing({ waiting, commands }) {
  if (waiting === null) return null;
  if (commands.length) return h("p.empty.muted", "Saving…");
  return waiting
    ? empty("Nothing for you just now", "Those that are not with other reviewers will appear here.")
    : empty("Nothing to review", "Predictions that others ask for will appear here.");
}

function news(about, last, pending) {
  if (pending) return h("p.muted", `Saving ${count(pending, "step")}…`);
  if (!last) return null;
  const what = last.label === undefined ? "dismissed" : labelText(about, last.label);
  return [h("span.done", `Last: ${what}`), cautions((last.warnings ?? []).map(warningText))];
}

function unsaved(error) {
  error.advice =
    error.passing || error.needsKey
      ? "Your steps are kept, and will be sent again."
      : "That step was not saved.";
  return error;
}
