// Showing a row in any form that the service takes: cells by name or in order, pixels, or a file.

import { andMore, h } from "./dom.js";
import { cell } from "./format.js";

const CELLS_SHOWN = 40;
const PHOTO_SIDE = 640;

export const isText = ({ type }) => type === "text";
export const isPhoto = ({ type }) => type === "photo";
export const isEncoded = (column) => isText(column) || isPhoto(column);
export const takesPictures = ({ image, columns }) => Boolean(image) || columns.some(isPhoto);

/** A table row's cells in the order of the model's columns. A lone cell may stand for its row. */
export function cellsOf(about, row) {
  if (typeof row === "string") return [row];
  return Array.isArray(row) ? row : about.columns.map(({ name }) => row[name]);
}

/** The picture or photo in a row; null if it has none. */
export function thumbnailOf(about, row) {
  if (about.image) return pictureOf(about.image, row);
  const file = cellsOf(about, row)[about.columns.findIndex(isPhoto)];
  return file ? photoOf(file) : null;
}

/** A column's name with its cell. An explanation gives "" for a text, which is too long for this. */
export const chip = (name, value) =>
  h("span.chip", h("span.clip", name), " ", value !== "" && h("b.clip", cell(value)));

/** A whole row in little room: its picture, its texts, and up to `most` other cells. */
export function previewOf(about, row, most = CELLS_SHOWN) {
  const values = about.image ? [] : cellsOf(about, row);
  const cells = about.columns.map((column, at) => ({ ...column, value: values[at] }));
  const [texts, others] = [cells.filter(isText), cells.filter((each) => !isEncoded(each))];
  const chips = others.slice(0, most).map(({ name, value }) => chip(name, cell(value)));
  const passage = ({ name, value }) =>
    h("p.text", texts.length > 1 && h("small.muted", `${name}\n`), h("bdi", cell(value)));
  const rest = others.length > 0 && h("div.row", chips, andMore(others.length - most));
  return h("div.preview", thumbnailOf(about, row), texts.map(passage), rest);
}

/** Rows with their labels. Each is {id, row, label, note}, where `label` is an element. */
export function caseList(about, cases, most) {
  const hidden = "Its row is shown only to someone who may teach.";
  const line = ({ id, row, label, note }) =>
    h(
      "li.row.apart",
      { title: `Example ${id}` },
      row === undefined ? h("p.note", hidden) : row && previewOf(about, row, most),
      h("div.said", h("b", label), h("p.note", note)),
    );
  return h("ul.cases.ruled", cases.map(line));
}

/** Two pictures side by side, each given as [canvas, caption]. */
export function pair(...pictures) {
  const figure = ([canvas, caption]) => h("figure", canvas, h("figcaption.note", caption));
  return h("div.pair", pictures.map(figure));
}

/** A file in base64, on a canvas since the page's policy allows no `data:` pictures. */
export function photoOf(file) {
  const canvas = canvasOf(file, "Photo", 1, 1, () => [0, 0, 0, 0]);
  canvas.classList.add("photo");
  drawLater(canvas, file, (bitmap) => {
    [canvas.width, canvas.height] = shrunk(bitmap, PHOTO_SIDE);
    canvas.getContext("2d").drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  });
  return canvas;
}

/** A picture's [width, height], made smaller until neither is over `side`. */
export function shrunk({ width, height }, side) {
  const scale = Math.min(1, side / Math.max(width, height));
  return [Math.ceil(width * scale), Math.ceil(height * scale)];
}

/** A canvas of the model's image size. A file is decoded later, and then `onready` is called. */
export function pictureOf({ width, height, channels, low, high, background }, row, onready) {
  const isFile = typeof row === "string";
  const values = isFile ? [] : row.flat(2);
  const level = (at) => (255 * ((values[at] ?? background) - low)) / (high - low);
  const colour = (at) => [
    ...[0, 1, 2].map((band) => level(at * channels + (band % channels))),
    255,
  ];
  const canvas = canvasOf(String(row), "Picture", width, height, colour);
  const draw = (bitmap) => canvas.getContext("2d").drawImage(bitmap, 0, 0, width, height);
  if (isFile) drawLater(canvas, row, draw).then(onready);
  return canvas;
}

/** An H x W array of amounts as a canvas: one colour above zero, another below, clear at zero. */
export function heatOf(amounts, label) {
  const values = amounts.flat();
  const largest = values.reduce((most, each) => Math.max(most, Math.abs(each)), 0) || 1;
  return canvasOf(String(values), label, amounts[0].length, amounts.length, (at) => [
    ...(values[at] > 0 ? [38, 150, 125] : [222, 110, 62]),
    255 * (Math.abs(values[at]) / largest) ** 0.7,
  ]);
}

/** `colour(at)` gives the red, green, blue and opacity of each pixel, line by line. */
function canvasOf(key, label, width, height, colour) {
  const canvas = h("canvas.picture", { key, width, height, role: "img", "aria-label": label });
  const pixels = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) pixels.data.set(colour(at), 4 * at);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  return canvas;
}

async function drawLater(canvas, file, draw) {
  try {
    const bytes = Uint8Array.from(atob(file.split("base64,").at(-1)), (each) => each.charCodeAt(0));
    draw(await createImageBitmap(new Blob([bytes])));
  } catch {
    canvas.ariaLabel = "A picture that this browser cannot read";
  }
}
