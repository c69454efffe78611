// One served model: its description, its routes, and a "change" event whenever it has learned.

import { request } from "./api.js";

export class Served extends EventTarget {
  /** `pinned` is the version that the address names, or null to follow the current one. */
  constructor(name, pinned) {
    super();
    this.name = name;
    this.pinned = pinned;
    this.about = null;
    // With several replicas, the next request may reach one that has not heard of our own writes.
    this.written = null;
  }

  call(method, route, options = {}) {
    const version = this.pinned ? `/versions/${encodeURIComponent(this.pinned)}` : "";
    const query = { min_revision: this.written, ...options.query };
    const path = `v1/models/${encodeURIComponent(this.name)}${version}${route}`;
    return request(method, path, { ...options, query }).catch((error) => {
      // A store that was restored from a backup will never reach that revision.
      if (error.status === 503) this.written = null;
      throw error;
    });
  }

  async refresh(options) {
    const [before, written] = [this.about, this.written];
    const about = await this.call("GET", "", options);
    if (written !== this.written) return;
    this.about = about;
    if (before && before.version !== about.version) this.dispatchEvent(new Event("replace"));
    else if (before && before.revision !== about.revision) this.dispatchEvent(new Event("change"));
  }

  /** Teach one example, and give its result. */
  async teach(example, newClasses) {
    const json = { examples: [example], new_classes: newClasses };
    return (await this.#write("POST", "/examples", { json })).results[0];
  }

  forget(id) {
    return this.#write("DELETE", `/examples/${encodeURIComponent(id)}`);
  }

  async #write(method, route, options) {
    const reply = await this.call(method, route, options);
    this.written = reply.revision;
    // The write stands even if this fails, and the next poll will show it.
    await this.refresh().catch(() => {});
    return reply;
  }
}
