// A reviewer's state, the one reducer that changes it, and the commands that tell the server.
//
// A step is what was done with one item: {id, item, label, isNew}, with no label for a dismissal.
// It takes effect on the page at once, and its command waits its turn. So no key is dropped while
// the server is slow, and Undo always means the latest step, whether or not that has been saved.

const SOURCE = "web page review";
const MOST_STEPS = 1000;
/** How long the server keeps an item from other reviewers. */
const HOLD_MILLISECONDS = 300_000;

const START = {
  /** The item on show, and then those to come. */
  items: [],
  /** The text of each field. */
  typed: [],
  /** Oldest first. One that the server has taken also has `savedAt`, the count of `sent` then. */
  steps: [],
  /** Each is {step, undoes}. The first is being sent, or has met `error`. */
  commands: [],
  sent: 0,
  /** How many predictions wait, for any reviewer; null until the server has said. */
  waiting: null,
  /** When the server last gave or renewed the items. */
  heldAt: 0,
  error: null,
};

function reduce(state, event) {
  const { items, steps, commands, sent, waiting } = state;
  const [[shown, ...upcoming], [command, ...later]] = [items, commands];
  switch (event.type) {
    case "fetched": {
      // The reply knows nothing of the steps that were saved after it was asked for.
      const late = steps.filter(({ savedAt }) => !(savedAt <= event.since)).map(({ item }) => item);
      // What is on show stays, so that a key never lands on something that the user has not read.
      // But after a long absence it may be another reviewer's, whose label would be overruled.
      const isHeld = (item) =>
        event.at - state.heldAt < HOLD_MILLISECONDS || event.items.some(sameRowAs(item));
      const kept = items.filter((item, at) => (at === 0 || item.returned) && isHeld(item));
      const renewed = (item) =>
        event.items.find(({ id, basis }) => id === item.id && basis !== item.basis) ?? item;
      const fresh = event.items.filter((item) => ![...kept, ...late].some(sameRowAs(item)));
      return {
        ...state,
        items: [...kept.map(renewed), ...fresh],
        typed: kept[0] === shown ? state.typed : [],
        heldAt: event.at,
        waiting: sent === event.since ? event.waiting : (waiting ?? event.waiting),
      };
    }
    case "locked":
      return { ...state, items: [], waiting: null };
    case "typed":
      return { ...state, typed: event.typed };
    case "answered":
      if (event.step.item.id !== shown?.id) return state;
      return {
        ...state,
        items: upcoming,
        typed: [],
        steps: [...steps, event.step].slice(-MOST_STEPS),
        commands: [...commands, { step: event.step }],
      };
    case "undone":
      return {
        ...state,
        items: event.row
          ? [{ ...steps.at(-1).item, row: event.row, returned: true }, ...items]
          : items,
        typed: [],
        steps: steps.slice(0, -1),
        commands: [...commands, { step: steps.at(-1), undoes: true }],
      };
    case "sending":
      return { ...state, error: null };
    case "sent": {
      const saved = { ...command.step, ...event.result, savedAt: sent + 1 };
      return {
        ...state,
        steps: steps.map((step) => (step.id === saved.id ? saved : step)),
        commands: later,
        sent: sent + 1,
        waiting: waiting === null ? null : Math.max(0, waiting + (command.undoes ? 1 : -1)),
      };
    }
    case "interrupted":
      return { ...state, error: event.error };
    case "refused":
      // The step did not happen. The next fetch brings its item back, unless that is gone.
      return {
        ...state,
        steps: steps.filter(({ id }) => id !== command.step.id),
        commands: later.filter(({ step }) => step.id !== command.step.id),
        sent: sent + 1,
        error: event.error,
      };
  }
}

/** A row that is asked about again comes back under its newest id. */
const sameRowAs = (item) => (other) =>
  other.id === item.id || JSON.stringify(other.row) === JSON.stringify(item.row);

export class ReviewQueue {
  #model;
  #onchange;
  #sending = false;

  constructor(work) {
    this.state = { ...START, ...work.stored("review") };
    // Closing the tab would lose the commands that wait.
    const warn = (event) => this.state.commands.length && event.preventDefault();
    addEventListener("beforeunload", warn);
  }

  /** Give it to the view of another version. Commands that are under way carry on. */
  attach(model, onchange) {
    [this.#model, this.#onchange] = [model, onchange];
  }

  dispatch(event) {
    const before = this.state;
    const { steps, commands, sent } = (this.state = reduce(before, event));
    // Others' rows are not left in the browser.
    const withoutRows = (key, value) => (key === "row" ? undefined : value);
    if (commands !== before.commands)
      this.#model.work.store("review", { steps, commands, sent }, withoutRows);
    this.#onchange();
    if (commands.length > before.commands.length) this.send();
  }

  /** Send the commands in order. Each is safe to repeat, so one that got no reply is sent again. */
  async send() {
    if (this.#sending || !this.state.commands.length) return;
    this.#sending = true;
    this.dispatch({ type: "sending" });
    while (this.state.commands.length) {
      try {
        const result = await carryOut(this.#model, this.state.commands[0]);
        this.dispatch({ type: "sent", result });
      } catch (error) {
        const mayPass = error.passing || error.needsKey;
        this.dispatch({ type: mayPass ? "interrupted" : "refused", error });
        if (mayPass) break;
      }
    }
    // While this is still set, so that the check does not repeat a command that has just failed.
    this.#model.check();
    this.#sending = false;
  }
}

async function carryOut(model, { step, undoes }) {
  const { id, item, label, isNew } = step;
  if (label === undefined)
    await model.call(undoes ? "PUT" : "DELETE", `/review/${encodeURIComponent(item.id)}`);
  else if (undoes) await model.forget(id, { requeue: true });
  else return model.teach({ id, prediction: item.id, label, source: SOURCE }, isNew);
}
