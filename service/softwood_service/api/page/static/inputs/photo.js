// A photo model's input: a file that is chosen, taken with the camera, or dropped.

import { fill, h } from "../parts/dom.js";
import { bitmapOf, fileButton } from "../parts/files.js";
import { cellsOf, photoOf, shrunk } from "../parts/rows.js";
import { action } from "../state/live.js";

const MOST_BYTES = 1_000_000;
const SHRUNK_SIDE = 1024;

/** Gives {element, row(), load(row), open(file)}. The row is null until there is a photo. */
export function photoChooser(about, onchange) {
  const frame = h("div.frame", h("p.empty.muted", "No photo yet"));
  const opening = action({ inTurn: true });
  let photo = null;

  function load(row) {
    [photo] = cellsOf(about, row);
    if (photo) fill(frame, photoOf(photo));
  }

  function open(file) {
    opening.run(async () => {
      load(await dataUrl(await sendable(file)));
      onchange();
    });
  }

  const tools = h("div.row", fileButton("", "Choose a photo", "image/*", open));
  const element = h("div.drawing", frame, tools, opening.notice);
  return { element, row: () => photo ?? null, load, open };
}

/** The file itself, unless it is large or of a kind that the server does not read. */
async function sendable(file) {
  const bitmap = await bitmapOf(file);
  if (file.size <= MOST_BYTES && /^image\/(png|jpeg)$/.test(file.type)) return file;
  const size = shrunk(bitmap, SHRUNK_SIDE);
  const context = new OffscreenCanvas(...size).getContext("2d");
  Object.assign(context, { fillStyle: "#fff", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, ...size);
  context.drawImage(bitmap, 0, 0, ...size);
  return context.canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
