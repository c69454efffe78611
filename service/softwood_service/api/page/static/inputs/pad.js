// An image model's input: a pad to draw on, or to put a picture file on.

import { button, checkbox, fill, h, repeatButton } from "../parts/dom.js";
import { bitmapOf, fileButton } from "../parts/files.js";
import { cautions } from "../parts/problems.js";
import { pictureOf } from "../parts/rows.js";
import { action } from "../state/live.js";
import { greyAt, inkOf, redrawn, styleOf } from "./ink.js";

const SIDE = 288;
const PEN = 12;

/**
 * Gives {element, row(), load(row), open(file), imitate(rows)}, and calls `onchange` after each
 * edit. The row is null while the pad is blank.
 */
export function drawingPad({ image }, onchange) {
  const { width, height, channels, low, high, background } = image;
  // A whole number of the pad's pixels to each of the model's, so that shrinking is a plain mean.
  const scale = Math.ceil(SIDE / Math.max(width, height));
  const size = [width * scale, height * scale];
  const canvas = h("canvas.pad", { role: "img", "aria-label": "Drawing pad" });
  [canvas.width, canvas.height] = size;
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const paper = (255 * (background - low)) / (high - low);
  const fitting = checkbox("Centre and scale it like the examples", { checked: true });
  fitting.addEventListener("change", () => content === "given" || edited(content));
  const seen = h("div.row.seen");
  const opening = action({ inTurn: true });
  // `content` is "blank", "strokes", "file", or "given": a row that is sent exactly as it came.
  let [content, sent, style, last] = ["blank", null, null, null];
  const fits = () => style && fitting.control.checked;

  function edited(now) {
    [content, sent] = [now, undefined];
    element.classList.toggle("blank", now === "blank");
    opening.clear();
    onchange();
  }

  function row() {
    if (sent !== undefined) return sent;
    const ink = content === "blank" ? null : inkOf(canvas);
    if (content === "blank" || (style && !ink)) sent = null;
    else sent = fits() ? pixels(redrawn(ink, style), paper > 127) : pixels(canvas, false);
    const inverse = style && ink && Math.abs(ink.paper - paper) > 127;
    const usual = `The model’s examples are ${paper > 127 ? "dark on light" : "light on dark"}`;
    const hint = fits() ? `${usual}, so this was inverted` : `${usual}; try Invert`;
    const caption = [h("p.note", "What the model sees"), inverse && cautions([hint])];
    fill(seen, sent && [pictureOf(image, sent), caption]);
    return sent;
  }

  function cover(colour, operation = "source-over") {
    Object.assign(context, { fillStyle: colour, globalCompositeOperation: operation });
    context.fillRect(0, 0, ...size);
    context.globalCompositeOperation = "source-over";
  }

  const clear = (grey = paper) => cover(`rgb(${grey} ${grey} ${grey})`);

  function draw(event) {
    const box = canvas.getBoundingClientRect();
    const here = [
      ((event.clientX - box.left) * size[0]) / box.width,
      ((event.clientY - box.top) * size[1]) / box.height,
    ];
    // Strokes can be widened afterwards, but not thinned.
    const lineWidth = fits() ? PEN : scale * Math.max(1.25, 0.09 * Math.min(width, height));
    const strokeStyle = paper < 128 ? "#fff" : "#000";
    Object.assign(context, { lineWidth, lineCap: "round", strokeStyle });
    context.beginPath();
    context.moveTo(...(last ?? here));
    context.lineTo(here[0] + 0.01, here[1]); // a line of no length draws nothing
    context.stroke();
    last = here;
    edited("strokes");
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    if (content !== "strokes") clear();
    draw(event);
  });
  canvas.addEventListener("pointermove", (event) => last && draw(event));
  canvas.addEventListener("lostpointercapture", () => (last = null));

  function pixels(source, inverted) {
    const { data } = source.getContext("2d").getImageData(0, 0, ...size);
    const sums = new Float64Array(width * height * channels);
    for (let at = 0; at < size[0] * size[1]; at++) {
      const pixel = Math.floor(at / size[0] / scale) * width + Math.floor((at % size[0]) / scale);
      if (channels === 1) sums[pixel] += greyAt(data, at);
      else for (let band = 0; band < 3; band++) sums[3 * pixel + band] += data[4 * at + band];
    }
    const [black, white] = inverted ? [high, low] : [low, high];
    const level = (sum) => black + ((white - black) * sum) / (255 * scale * scale);
    return Array.from(sums, (sum) => +level(sum).toPrecision(4));
  }

  function put(source, smooth, box = [0, 0, ...size]) {
    Object.assign(context, { imageSmoothingEnabled: smooth, imageSmoothingQuality: "high" });
    context.drawImage(source, ...box);
  }

  function load(given) {
    // It may have been drawn for a version with another size.
    if (typeof given !== "string" && [given].flat(3).length !== width * height * channels) return;
    const picture = pictureOf(image, given, () => sent === given && put(picture, false));
    [content, sent] = ["given", given];
    element.classList.remove("blank");
    fill(seen);
    put(picture, false);
  }

  function open(file) {
    opening.run(async () => {
      const bitmap = await bitmapOf(file);
      clear();
      put(bitmap, true);
      if (fits()) frame(bitmap);
      edited("file");
    });
  }

  /** Put a figure on the pad in its own proportions, and on paper that shows its ink. */
  function frame(bitmap) {
    if (!inkOf(canvas)) (clear(255 - paper), put(bitmap, true));
    clear(inkOf(canvas)?.paper);
    const zoom = Math.min(size[0] / bitmap.width, size[1] / bitmap.height);
    const [across, down] = [zoom * bitmap.width, zoom * bitmap.height];
    put(bitmap, true, [(size[0] - across) / 2, (size[1] - down) / 2, across, down]);
  }

  /** Learn from stored examples how pictures should be drawn. */
  function imitate(rows) {
    const pictures = rows.map((each) => pictureOf(image, each));
    style = channels === 1 ? styleOf(pictures, paper) : null;
    fitting.hidden = !style;
  }

  const invert = () => content === "blank" || (cover("#fff", "difference"), edited("file"));
  const tools = h(
    "div.row",
    button("", "Clear", () => (clear(), edited("blank"))),
    repeatButton("Invert", null, invert),
    fileButton("", "Upload", "image/*", open),
  );
  const parts = [canvas, h("p.invitation", "Draw here"), tools, fitting, seen, opening.notice];
  const element = h("div.drawing.blank", parts);
  fitting.hidden = true;
  clear();
  return { element, row, load, open, imitate };
}
