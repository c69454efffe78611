// An image model's input: a pad to draw on, or to put a picture file on.

import { button, h } from "../dom.js";
import { fileButton } from "../files.js";
import { pictureOf } from "../rows.js";

const SIDE = 288;

/** Gives {element, row(), load(row), open(file)}, and calls `onchange` after each edit. */
export function drawingPad({ image }, onchange, problems) {
  const { width, height, channels, low, high, background } = image;
  // A whole number of the pad's pixels to each of the model's, so that shrinking is a plain mean.
  const scale = Math.ceil(SIDE / Math.max(width, height));
  const size = [width * scale, height * scale];
  const canvas = h("canvas.pad", {
    width: size[0],
    height: size[1],
    role: "img",
    "aria-label": "Drawing pad",
  });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const paper = (255 * (background - low)) / (high - low);
  let loaded = null; // a row that is sent exactly as it came, until the pad is edited
  let last = null;

  function edited(blank = false) {
    element.classList.toggle("blank", blank);
    loaded = null;
    onchange();
  }

  function cover(colour, operation = "source-over") {
    Object.assign(context, { fillStyle: colour, globalCompositeOperation: operation });
    context.fillRect(0, 0, ...size);
    context.globalCompositeOperation = "source-over";
  }

  const clear = () => cover(`rgb(${paper} ${paper} ${paper})`);

  function draw(event) {
    const box = canvas.getBoundingClientRect();
    const here = [
      ((event.clientX - box.left) * size[0]) / box.width,
      ((event.clientY - box.top) * size[1]) / box.height,
    ];
    const lineWidth = scale * Math.max(1.25, 0.09 * Math.min(width, height));
    Object.assign(context, {
      lineWidth,
      lineCap: "round",
      strokeStyle: paper < 128 ? "#fff" : "#000",
    });
    context.beginPath();
    context.moveTo(...(last ?? here));
    context.lineTo(here[0] + 0.01, here[1]); // a line of no length draws nothing
    context.stroke();
    last = here;
    edited();
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    draw(event);
  });
  canvas.addEventListener("pointermove", (event) => last && draw(event));
  canvas.addEventListener("lostpointercapture", () => (last = null));

  function pixels() {
    const { data } = context.getImageData(0, 0, ...size);
    const sums = new Float64Array(width * height * channels);
    for (let at = 0; at < size[0] * size[1]; at++) {
      const pixel = Math.floor(at / size[0] / scale) * width + Math.floor((at % size[0]) / scale);
      const [red, green, blue] = [data[4 * at], data[4 * at + 1], data[4 * at + 2]];
      if (channels === 1) sums[pixel] += 0.299 * red + 0.587 * green + 0.114 * blue;
      else [red, green, blue].forEach((level, band) => (sums[3 * pixel + band] += level));
    }
    return Array.from(
      sums,
      (sum) => +(low + ((high - low) * sum) / (255 * scale * scale)).toPrecision(4),
    );
  }

  function put(source, smooth) {
    clear();
    Object.assign(context, { imageSmoothingEnabled: smooth, imageSmoothingQuality: "high" });
    context.drawImage(source, 0, 0, ...size);
  }

  function load(row) {
    const picture = pictureOf(image, row, () => loaded === row && put(picture, false));
    loaded = row;
    element.classList.remove("blank");
    put(picture, false);
  }

  function open(file) {
    problems.attempt(async () => {
      const bitmap = await createImageBitmap(file).catch(() => {
        throw new Error(`cannot read ${file.name} as a picture; try a PNG or JPEG file`);
      });
      put(bitmap, true);
      edited();
    });
  }

  clear();
  const tools = h(
    "div.buttons",
    button("", "Clear", () => (clear(), edited(true))),
    button("", "Invert", () => (cover("#fff", "difference"), edited())),
    fileButton("", "Upload", "image/*", open),
  );
  const element = h("div.drawing.blank", canvas, h("p.invitation", "Draw here"), tools);
  return { element, row: () => loaded ?? pixels(), load, open };
}
