// What the user has put into the page, by model. It outlives the views, which only show it.

const PREFIX = "softwood.work.";
const all = new Map();

export function workOn(name) {
  if (!all.has(name)) all.set(name, new Work(name));
  return all.get(name);
}

/** Leave nothing for whoever has the tab next. */
export function forgetWork() {
  all.clear();
  for (const key of Object.keys(sessionStorage))
    if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}

class Work {
  /** The file being scored, {name, bytes, page}. */
  file = null;
  /** The columns that a counterfactual may change. */
  changeable = new Set();
  /** The filters of the taught examples. */
  filters = {};
  /** The ReviewQueue, once there is one. */
  review = null;
  #name;

  constructor(name) {
    this.#name = name;
    /** The row being tried, or null. */
    this.row = this.stored("row");
    /** What was taught under "Try it" and may be undone, oldest first. */
    this.corrections = this.stored("corrections") ?? [];
  }

  /** Make a value outlive a reload of the tab. */
  store(key, value, replacer) {
    if (all.get(this.#name) !== this) return; // A late reply must not undo `forgetWork`.
    try {
      sessionStorage.setItem(this.#key(key), JSON.stringify(value, replacer));
    } catch {
      sessionStorage.removeItem(this.#key(key)); // large photos do not fit
    }
  }

  stored(key) {
    return JSON.parse(sessionStorage.getItem(this.#key(key)));
  }

  #key(key) {
    return `${PREFIX}${key}.${this.#name}`;
  }
}
