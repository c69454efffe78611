// Files going in and out of the page.

import { button, h } from "./dom.js";

/** A button that opens the browser's file chooser. */
export function fileButton(selector, text, accept, onfile) {
  const input = h("input", { type: "file", accept, hidden: true });
  input.addEventListener("change", () => {
    if (input.files.length) onfile(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  });
  return [button(selector, text, () => input.click()), input];
}

/** Take a file that is dropped anywhere on the page, until `signal` aborts. */
export function onDrop(onfile, signal) {
  function listener(event) {
    const { type, dataTransfer } = event;
    if (!dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop" && dataTransfer.files.length) onfile(dataTransfer.files[0]);
  }
  for (const type of ["dragover", "dragleave", "drop"])
    window.addEventListener(type, listener, { signal });
}

export function bitmapOf(file) {
  return createImageBitmap(file).catch(() => {
    throw new Error(`cannot read ${file.name} as a picture; try a PNG or JPEG file`);
  });
}

export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
