// Showing what went wrong, in words and in the place where it happened.

import { button, fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { changeKey } from "./key.js";

/**
 * A place for errors. `attempt(job)` runs `job(isLatest)` and shows what it throws, unless a later
 * attempt has begun; it resolves to whether the job succeeded.
 */
export function problemArea() {
  const element = h("div.problem", { role: "alert", hidden: true });
  let attempts = 0;

  async function attempt(job) {
    const own = ++attempts;
    const isLatest = () => own === attempts;
    try {
      await job(isLatest);
      if (isLatest()) element.hidden = true;
      return true;
    } catch (error) {
      if (!isLatest()) return false;
      const again = () => attempt(job);
      fill(element, h("span", sentence(error.message)), remedy(error.status, again)).hidden = false;
      return false;
    }
  }

  return { element, attempt };
}

function remedy(status, again) {
  if (status === 401 || status === 403)
    return button("", "Enter a key", async () => (await changeKey()) && again());
  return (status === 0 || status >= 500) && button("", "Try again", again);
}
