// The caller's key: kept for this tab, and asked for in a dialog.

const STORED = "softwood.key";
const [dialog, input, problem, change] = ["key", "key-text", "key-problem", "change-key"].map(
  (id) => document.getElementById(id),
);
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED);

/** Resolves to whether a key was given. Requests that are refused together share one dialog. */
export function askForKey(reason = "") {
  asking ??= new Promise((resolve) => {
    problem.textContent = reason;
    problem.hidden = !reason;
    input.value = dialog.returnValue = "";
    dialog.onclose = () => {
      const given = dialog.returnValue === "use";
      if (given) sessionStorage.setItem(STORED, input.value.trim());
      change.hidden = !currentKey();
      input.value = "";
      asking = null;
      resolve(given);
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

change.hidden = !currentKey();
change.addEventListener("click", changeKey);
