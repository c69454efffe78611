// The caller's key: asked for in a dialog, and kept for this tab once the server has accepted it.

import { confirm } from "../parts/dialog.js";
import { button, h, labelled } from "../parts/dom.js";

const STORED = "softwood.key";
const PURPOSE =
  "A read key lets you predict and explain; a teach key also lets you correct a model. It is kept only until you close this tab.";
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED);

export const keyButtons = h(
  "div.row",
  { hidden: !currentKey() },
  button(".link", "Change key", changeKey),
  button(".link", "Forget key", forgetKey),
);

/** A header holds bytes, and the server compares them with its key's UTF-8. */
export function authorization(key) {
  if (!key) return {};
  return { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` };
}

/** Resolves to whether a key was accepted. Requests that are refused together share one dialog. */
export function askForKey(problem) {
  return (asking ??= askUntilAccepted(problem).finally(() => (asking = null)));
}

async function askUntilAccepted(problem) {
  const input = h("input", { type: "password", autocomplete: "off", required: true });
  const complaint = problem ? h("p.problem", { role: "alert" }, problem) : null;
  const body = [PURPOSE, labelled("Key", input), complaint];
  if (!(await confirm("This server needs a key", body, "Continue"))) return false;
  const key = input.value.trim();
  const options = { headers: authorization(key), signal: AbortSignal.timeout(10_000) };
  const reply = await fetch("v1/models", options).catch(() => null);
  if (!reply) return askUntilAccepted("The server cannot be reached to check the key.");
  if (reply.status === 401) return askUntilAccepted("That key is not one of this server’s.");
  sessionStorage.setItem(STORED, key);
  keyButtons.hidden = false;
  return true;
}

/** Offer to change the key, and tell the page when it has been. */
export async function changeKey() {
  const given = await askForKey();
  if (given) window.dispatchEvent(new Event("keychange"));
  return given;
}

function forgetKey() {
  sessionStorage.removeItem(STORED);
  keyButtons.hidden = true;
  window.dispatchEvent(new Event("keychange"));
}
