// One version of a served model: its description, its routes, and whether it has changed.

import { request } from "./api.js";
import { workOn } from "./work.js";

/** A server that has just been installed compiles its code at the first lesson. */
const WRITE_SECONDS = 60;

export class Served {
  about = null;
  /** The version that answers requests which name none. */
  serving = null;
  /** A stamp for what should be fetched again at every chance. */
  checks = 0;
  /** A stamp that changes with another key, or a gap in the connection. */
  doubts = 0;
  // With several replicas, the next request may reach one that has not heard of our own writes.
  #written = 0;
  #events = new EventTarget();
  #closing = new AbortController();

  constructor(name, version) {
    Object.assign(this, { name, version, work: workOn(name), signal: this.#closing.signal });
  }

  /** Whatever was loaded under another stamp may no longer be true. */
  get stamp() {
    return `${Math.max(this.about.revision, this.#written)} ${this.about.digest} ${this.doubts}`;
  }

  doubt() {
    this.doubts++;
  }

  /** Have every view compare what it shows with what is now known. */
  check() {
    this.checks++;
    this.#events.dispatchEvent(new Event("check"));
  }

  onCheck(listener) {
    this.#events.addEventListener("check", listener, { signal: this.signal });
  }

  /** Call `draw` now, and whenever the description has changed. */
  watch(draw) {
    let drawn;
    const compare = () => {
      const text = JSON.stringify([this.about, this.serving]);
      if (text !== drawn) draw(this.about);
      drawn = text;
    };
    this.onCheck(compare);
    compare();
  }

  close() {
    this.#closing.abort();
  }

  /** With `allVersions` the address names none, and so the log's routes cover them all. */
  call(method, route, options = {}) {
    const version =
      this.version && !options.allVersions ? `/versions/${encodeURIComponent(this.version)}` : "";
    const query = { min_revision: this.#written || null, ...options.query };
    const path = `v1/models/${encodeURIComponent(this.name)}${version}${route}`;
    return request(method, path, { ...options, query }).catch((error) => {
      // A store that was restored from a backup will never reach that revision.
      if (error.status === 503) this.#written = 0;
      throw error;
    });
  }

  /** What is tried here is not traffic, so it stays out of the review queue and the drift. */
  predict(options) {
    return this.call("POST", "/predict", { ...options, query: { log: false } });
  }

  async refresh(options) {
    const written = this.#written;
    const about = await this.call("GET", "", options);
    if (written !== this.#written) return;
    [this.about, this.version] = [about, about.version];
    this.check();
  }

  async write(method, route, options) {
    const reply = await this.call(method, route, { seconds: WRITE_SECONDS, ...options });
    this.#written = Math.max(this.#written, reply.revision);
    // The write stands even if this fails.
    await this.refresh().catch(() => this.check());
    return reply;
  }

  /** Teach one example, and give its result with the reply's `revision` and `warnings`. */
  async teach(example, newClasses) {
    const json = { examples: [example], new_classes: newClasses };
    const { results, revision, warnings = [] } = await this.write("POST", "/examples", { json });
    return { ...results[0], revision, warnings };
  }

  forget(id, query) {
    return this.write("DELETE", `/examples/${encodeURIComponent(id)}`, { query });
  }
}

/** An example's id. With it, trying again after a lost reply cannot teach twice. */
export function newId() {
  // crypto.randomUUID exists only on HTTPS and localhost.
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return `page-${Array.from(bytes, (each) => each.toString(16).padStart(2, "0")).join("")}`;
}
