// What the user has put into the page, by model. It outlives the views, which only show it.

const all = new Map();

export function workOn(name) {
  if (!all.has(name)) all.set(name, new Work(`softwood.row.${name}`));
  return all.get(name);
}

class Work {
  /** The file being scored, {name, csv, page}. */
  file = null;
  /** The columns that a counterfactual may change. */
  changeable = new Set();
  /** The filters of the taught examples. */
  filters = {};
  /** What was taught under "Try it" and may be undone, oldest first. */
  corrections = [];
  /** What was done with each item of the review queue, oldest first. */
  reviewed = [];
  #stored;
  #row;

  constructor(stored) {
    this.#stored = stored;
    this.#row = JSON.parse(sessionStorage.getItem(stored));
  }

  /** The row being tried, or null. It also outlives a reload. */
  get row() {
    return this.#row;
  }

  set row(row) {
    this.#row = row;
    try {
      sessionStorage.setItem(this.#stored, JSON.stringify(row));
    } catch {
      sessionStorage.removeItem(this.#stored); // a large photo does not fit
    }
  }
}
