// Showing a row in any form that the service takes: cells by name or in order, pixels, or a file.

import { h } from "./dom.js";

/** A table row's cells in the order of the model's columns. */
export function cellsOf(about, row) {
  return Array.isArray(row) ? row : about.columns.map(({ name }) => row[name]);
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
    decode(row).then(
      (bitmap) => {
        context.drawImage(bitmap, 0, 0, width, height);
        onready();
      },
      () => canvas.setAttribute("aria-label", "A picture that this browser cannot read"),
    );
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

async function decode(text) {
  const bytes = Uint8Array.from(atob(text.split("base64,").at(-1)), (each) => each.charCodeAt(0));
  return createImageBitmap(new Blob([bytes]));
}
