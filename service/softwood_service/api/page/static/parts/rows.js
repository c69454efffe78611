// Showing a row in any form that the service takes: cells by name or in order, pixels, or a file.

import { h } from "./dom.js";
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

/** The picture or photo in a row; null if it has none. A file is drawn later, before `onready`. */
export function thumbnailOf(about, row, onready) {
  if (about.image) return pictureOf(about.image, row, onready);
  const file = cellsOf(about, row)[about.columns.findIndex(isPhoto)];
  return file ? photoOf(file, onready) : null;
}

/** A whole row in little room: its picture, its texts, and up to `most` other cells. */
export function previewOf(about, row, most = CELLS_SHOWN) {
  const values = about.image ? [] : cellsOf(about, row);
  const cells = about.columns.map((column, at) => ({ ...column, value: values[at] }));
  const texts = cells.filter(isText);
  const others = cells.filter((each) => !isEncoded(each));
  const chips = others
    .slice(0, most)
    .map(({ name, value }) => h("span.chip", h("span.clip", name), " ", h("b.clip", cell(value))));
  return h(
    "div.preview",
    thumbnailOf(about, row),
    texts.map(({ name, value }) =>
      h("p.text", texts.length > 1 && h("small.muted", name), h("bdi", cell(value))),
    ),
    others.length > 0 &&
      h(
        "p.side",
        chips,
        others.length > most && h("span.muted", `and ${others.length - most} more`),
      ),
  );
}

/** A file in base64, on a canvas since the page's policy allows no `data:` pictures. */
export function photoOf(file, onready = () => {}) {
  const canvas = h("canvas.picture.photo", {
    width: 1,
    height: 1,
    role: "img",
    "aria-label": "Photo",
  });
  drawLater(canvas, file, (bitmap) => {
    const scale = Math.min(1, PHOTO_SIDE / Math.max(bitmap.width, bitmap.height));
    [canvas.width, canvas.height] = [bitmap.width, bitmap.height].map((side) =>
      Math.ceil(side * scale),
    );
    canvas.getContext("2d").drawImage(bitmap, 0, 0, canvas.width, canvas.height);
    onready();
  });
  return canvas;
}

/** A canvas of the model's image size. A file is decoded later, and then `onready` is called. */
export function pictureOf(image, row, onready = () => {}) {
  const { width, height, channels, low, high, background } = image;
  const canvas = h("canvas.picture", { width, height, role: "img", "aria-label": "Picture" });
  const context = canvas.getContext("2d");
  const level = (value) => (255 * ((value ?? background) - low)) / (high - low);
  const values = typeof row === "string" ? [] : row.flat(2);
  const pixels = context.createImageData(width, height);
  for (let at = 0; at < width * height; at++) {
    for (let band = 0; band < 3; band++) {
      pixels.data[4 * at + band] = level(values[at * channels + (band % channels)]);
    }
    pixels.data[4 * at + 3] = 255;
  }
  context.putImageData(pixels, 0, 0);
  if (typeof row === "string") {
    drawLater(canvas, row, (bitmap) => {
      context.drawImage(bitmap, 0, 0, width, height);
      onready();
    });
  }
  return canvas;
}

/** An H x W array of amounts as a canvas: one colour above zero, another below, clear at zero. */
export function heatOf(amounts, label) {
  const [height, width] = [amounts.length, amounts[0].length];
  const canvas = h("canvas.picture.heat", { width, height, role: "img", "aria-label": label });
  const context = canvas.getContext("2d");
  const values = amounts.flat();
  const largest = values.reduce((most, each) => Math.max(most, Math.abs(each)), 0) || 1;
  const pixels = context.createImageData(width, height);
  values.forEach((value, at) => {
    const colour = value > 0 ? [38, 150, 125] : [222, 110, 62];
    pixels.data.set([...colour, 255 * (Math.abs(value) / largest) ** 0.7], 4 * at);
  });
  context.putImageData(pixels, 0, 0);
  return canvas;
}

function drawLater(canvas, file, draw) {
  decode(file).then(draw, () => (canvas.ariaLabel = "A picture that this browser cannot read"));
}

async function decode(text) {
  const bytes = Uint8Array.from(atob(text.split("base64,").at(-1)), (each) => each.charCodeAt(0));
  return createImageBitmap(new Blob([bytes]));
}
