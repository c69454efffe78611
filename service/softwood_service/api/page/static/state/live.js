// The two ways in which a view meets the server: `live` reads, and `action` writes.

import { h } from "../parts/dom.js";
import { problemBox } from "../parts/problems.js";

const SLOW_MILLISECONDS = 400;
const PAUSE_MILLISECONDS = 120;

/**
 * Keeps `parts` of the page true. `draw` fills them with what `load(signal)` gives, and is never
 * given a result that a later `update` has overtaken. They load again whenever they are in view and
 * `stamp()` has changed, or the last try failed for a passing reason. While they are not current,
 * their `data-state` is "waiting" or "failed". Put `notice` where errors should appear.
 */
export function live(model, parts, load, draw, { stamp = () => model.stamp, onfail } = {}) {
  const { notice, problem, waiting } = notices();
  let [running, queued, loadedAt, retries] = [null, null, null, false];

  function mark(state) {
    for (const part of parts) {
      part.dataset.state = state;
      part.inert = state === "failed" || state === "refused";
    }
  }

  function markBusy() {
    for (const part of parts) part.ariaBusy = String(Boolean(running || queued || retries));
  }

  async function update() {
    if (model.signal.aborted) return;
    running?.abort();
    const own = (running = new AbortController());
    const signal = AbortSignal.any([own.signal, model.signal]);
    [queued, loadedAt, retries] = [null, stamp(), false];
    markBusy();
    waiting.start(() => problem.element.hidden && mark("waiting"));
    try {
      const result = await load(signal);
      signal.throwIfAborted();
      problem.clear();
      mark("current");
      draw(result);
    } catch (error) {
      if (signal.aborted) return;
      retries = error.passing;
      problem.show(error, update);
      mark(error.needsKey ? "refused" : "failed");
      onfail?.(error);
    }
    running = null;
    waiting.stop();
    if (queued) update();
    else markBusy();
  }

  /** While a slider is dragged, answers keep coming, but only as fast as the server gives them. */
  function soon() {
    if (queued) return;
    const own = (queued = {});
    markBusy();
    setTimeout(() => queued === own && !running && update(), PAUSE_MILLISECONDS);
  }

  model.onCheck(() => {
    const isCurrent = loadedAt === stamp() && !retries;
    if (isCurrent || !notice.isConnected || notice.closest("[hidden]")) return;
    if (running) soon();
    else update();
  });
  return { notice, update, soon };
}

/** For a stamp: it changes once in so many seconds. */
export const tick = (seconds) => Math.floor(Date.now() / (1000 * seconds));

/**
 * `run(job)` does one job at a time, and shows what it throws until `clear` or the next job. A job
 * that comes meanwhile is dropped, as a second click should be, or with `inTurn` waits its turn.
 */
export function action({ inTurn } = {}) {
  const { notice, problem, waiting } = notices();
  const jobs = [];

  // Disabling the buttons instead would take the keyboard's focus away.
  async function run(job) {
    if (jobs.length) return void (inTurn && jobs.push(job));
    waiting.start();
    for (jobs.push(job); jobs.length; jobs.shift()) await attempt(jobs[0]);
    waiting.stop();
  }

  async function attempt(job) {
    problem.clear();
    try {
      await job();
    } catch (error) {
      // This stays true when the server is back.
      if (error.status === 0) error.message = "no reply came, so this may not have been done";
      problem.show(error, () => run(job));
      problem.element.scrollIntoView({ block: "nearest" });
    }
  }

  return { notice, run, clear: problem.clear };
}

function notices() {
  const problem = problemBox();
  const sign = h("p.waiting", { role: "status", hidden: true }, "Waiting for the server…");
  let timer = null;
  const waiting = {
    start(onslow) {
      timer ??= setTimeout(() => ((sign.hidden = false), onslow?.()), SLOW_MILLISECONDS);
    },
    stop() {
      clearTimeout(timer);
      [timer, sign.hidden] = [null, true];
    },
  };
  return { notice: h("div.notice", problem.element, sign), problem, waiting };
}
