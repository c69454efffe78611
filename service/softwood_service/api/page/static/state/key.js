// The caller's key: asked for in a dialog, and kept for this tab once the server has accepted it.

const STORED = "softwood.key";
const [dialog, input, problem, cancel, change, forget] = [
  "key",
  "key-text",
  "key-problem",
  "key-cancel",
  "change-key",
  "forget-key",
].map((id) => document.getElementById(id));
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED);

/** A header holds bytes, and the server compares them with its key's UTF-8. */
export function authorization(key) {
  if (!key) return {};
  return { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` };
}

/** Resolves to whether a key was accepted. Requests that are refused together share one dialog. */
export function askForKey(reason = "") {
  asking ??= new Promise((resolve) => {
    complain(reason);
    dialog.returnValue = "";
    dialog.onclose = () => {
      [input.value, asking] = ["", null];
      resolve(dialog.returnValue === "accepted");
    };
    dialog.showModal();
  });
  return asking;
}

/** Offer to change the key, and tell the page when it has been. */
export async function changeKey() {
  const given = await askForKey();
  if (given) window.dispatchEvent(new Event("keychange"));
  return given;
}

async function offer(event) {
  event.preventDefault();
  const key = input.value.trim();
  const options = { headers: authorization(key), signal: AbortSignal.timeout(10_000) };
  const reply = await fetch("v1/models", options).catch(() => null);
  if (!dialog.open) return;
  if (!reply) return complain("The server cannot be reached to check the key.");
  if (reply.status === 401) return complain("That key is not one of this server’s.");
  sessionStorage.setItem(STORED, key);
  showButtons();
  dialog.close("accepted");
}

function complain(reason) {
  problem.textContent = reason;
  problem.hidden = !reason;
  input.select();
}

function showButtons() {
  change.hidden = forget.hidden = !currentKey();
}

showButtons();
input.form.addEventListener("submit", offer);
cancel.addEventListener("click", () => dialog.close());
change.addEventListener("click", changeKey);
forget.addEventListener("click", () => {
  sessionStorage.removeItem(STORED);
  showButtons();
  window.dispatchEvent(new Event("keychange"));
});
