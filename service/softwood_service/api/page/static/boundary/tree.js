// One boundary tree as the page holds it: all its nodes, and the rows of those that came into view.

import { currentKey } from "../state/key.js";

const MOST_NODES = 50_000;
const PAGE = 10_000;
const ROWS_AT_ONCE = 200;

export class Tree {
  /** A node is as the `nodes` route lists it, with `above`, `below` and `depth` added. */
  nodes = [];
  complete = true;
  #byNumber = new Map();
  #asked = new Set();
  #fetching = false;

  constructor(model, number, revision) {
    Object.assign(this, { model, number, revision, key: currentKey() });
  }

  async load(signal) {
    let after = null;
    do {
      const query = { tree: this.number, after, limit: PAGE };
      const page = await this.model.call("GET", "/nodes", { query, signal });
      for (const node of page.nodes) this.#add(node);
      after = page.next;
    } while (after !== null && this.nodes.length < MOST_NODES);
    this.complete = after === null;
    return this;
  }

  /** The nodes of an explanation's steps, which are added where the tree was cut short. */
  along(steps) {
    return steps.map(({ node, label, example }, at) => {
      const parent = steps[at - 1]?.node ?? null;
      const held = this.#byNumber.get(node) ?? this.#add({ node, parent, label, example });
      if (held.example.id === example.id && "row" in example) held.example = example;
      return held;
    });
  }

  /** Get the rows that these nodes lack, asking once for each. Resolves to whether it asked. */
  async fetchRows(nodes) {
    const lacking = nodes.filter((each) => !("row" in each.example) && !this.#asked.has(each.node));
    if (this.#fetching || !lacking.length) return false;
    const wanted = lacking.slice(0, ROWS_AT_ONCE).map(({ node }) => node);
    this.#fetching = true;
    try {
      const query = { tree: this.number, node: wanted, rows: true };
      const page = await this.model.call("GET", "/nodes", { query, unattended: true });
      for (const { node, example } of page.nodes) {
        const held = this.#byNumber.get(node);
        if (held.example.id === example.id) held.example = example;
      }
      for (const node of wanted) if (page.next === null || node <= page.next) this.#asked.add(node);
      return true;
    } finally {
      this.#fetching = false;
    }
  }

  #add(node) {
    const above = this.#byNumber.get(node.parent) ?? null;
    Object.assign(node, { above, below: [], depth: above ? above.depth + 1 : 0 });
    above?.below.push(node);
    this.#byNumber.set(node.node, node);
    this.nodes.push(node);
    return node;
  }
}
