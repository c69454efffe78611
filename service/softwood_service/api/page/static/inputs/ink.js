// Ink on paper: measuring how a model's examples are drawn, and redrawing a picture to match.

const WET = 0.4;
const LEAST_CONTRAST = 24;
/** A figure that is too wide is made narrower by up to this much, before it is made smaller. */
const SQUEEZE = 1.4;
/** For a model that keeps no examples. Each is a share of the picture's side. */
const USUAL = { height: 0.8, width: 0.8, widest: 0.8, pen: 0.12 };

/**
 * A canvas as {amounts, width, height, paper}. `paper` is the grey of its edge, and each amount,
 * from 0 to 1, is how far that pixel is from it. Null for a blank canvas.
 */
export function inkOf(canvas) {
  const { width, height } = canvas;
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  const greys = new Float32Array(width * height).map((_, at) => greyAt(data, at));
  const isEdge = (_, at) => at < width || at >= greys.length - width || (at + 1) % width < 2;
  const paper = median(greys.filter(isEdge));
  const most = greys.reduce((far, grey) => Math.max(far, Math.abs(grey - paper)), 0);
  if (most < LEAST_CONTRAST) return null;
  return { amounts: greys.map((grey) => Math.abs(grey - paper) / most), width, height, paper };
}

export const greyAt = (data, at) =>
  0.299 * data[4 * at] + 0.587 * data[4 * at + 1] + 0.114 * data[4 * at + 2];

/**
 * How these pictures are usually drawn: the size of the ink and the width of the pen. Null unless
 * they are figures of about one size on the given paper, since size and place may then be meant.
 */
export function styleOf(pictures, paper) {
  if (!pictures.length) return USUAL;
  const inks = pictures
    .map(inkOf)
    .filter((ink) => ink && Math.abs(ink.paper - paper) < 2 * LEAST_CONTRAST);
  if (inks.length < 0.8 * pictures.length) return null;
  const shapes = inks.map(shapeOf);
  const [{ width, height }] = inks;
  const sizes = shapes.map((each) => Math.max(each.width / width, each.height / height));
  if (median(sizes) < 0.5 || quantile(sizes, 0.2) < 0.8 * median(sizes)) return null;
  const widths = shapes.map((each) => each.width / width);
  return {
    height: median(shapes.map((each) => each.height / height)),
    width: median(widths),
    widest: quantile(widths, 0.9),
    pen: median(shapes.map((each) => each.pen)) / Math.min(width, height),
  };
}

/** The ink in white on black: centred, and with the size and the pen of `style`. */
export function redrawn(ink, style) {
  const { amounts, width, height } = ink;
  const shape = shapeOf(ink);
  const pen = style.pen * Math.min(width, height);
  // The scale at which a side fills `room`, once its strokes have been widened to the pen.
  const fitting = (side, room) =>
    Math.min(room / side, (room - pen) / Math.max(side - shape.pen, 1));
  const down = Math.min(
    fitting(shape.height, style.height * height),
    SQUEEZE * fitting(shape.width, style.widest * width),
  );
  const across = Math.min(down, fitting(shape.width, style.widest * width));
  const place = (x, y) => [
    width / 2 + across * (x - shape.left - shape.width / 2),
    height / 2 + down * (y - shape.top - shape.height / 2),
  ];

  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.fillRect(0, 0, width, height);
  const widening = pen - across * shape.pen;
  if (widening > 1) {
    Object.assign(context, { lineWidth: widening + down, lineCap: "round", strokeStyle: "#fff" });
    for (const [y, from, to] of runsOf(ink)) {
      context.moveTo(...place(from + 0.5, y + 0.5));
      context.lineTo(...place(to + 0.51, y + 0.5));
    }
    context.stroke();
  } else {
    const pixels = context.createImageData(width, height);
    amounts.forEach((amount, at) => pixels.data.set([255, 255, 255, 255 * amount], 4 * at));
    const source = new OffscreenCanvas(width, height);
    source.getContext("2d").putImageData(pixels, 0, 0);
    context.drawImage(source, ...place(0, 0), across * width, down * height);
  }
  return context.canvas;
}

/** The box around the ink, and the width of its strokes: twice their area over their outline. */
function shapeOf(ink) {
  const { amounts, width, height } = ink;
  let [left, right, top, bottom] = [width, 0, height, 0];
  for (const [y, from, to] of runsOf(ink))
    [left, right, top, bottom] = [Math.min(left, from), Math.max(right, to), Math.min(top, y), y];
  // Faint marks, such as the shading of photographed paper, are no ink.
  const at = (x, y) =>
    x >= 0 && x < width && amounts[y * width + x] > WET / 2 ? amounts[y * width + x] : 0;
  let [area, outline] = [0, 0];
  for (let y = top - 2; y <= bottom + 1; y++) {
    for (let x = left - 2; x <= right + 1; x++) {
      area += at(x, y);
      outline += Math.hypot(at(x + 1, y) - at(x, y), at(x, y + 1) - at(x, y));
    }
  }
  const pen = (2 * area) / outline;
  return { left, top, width: right - left + 1, height: bottom - top + 1, pen };
}

/** Each unbroken stretch of ink along a line, as [y, first x, last x]. */
function* runsOf({ amounts, width, height }) {
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const from = x;
      while (x < width && amounts[y * width + x] > WET) x++;
      if (x > from) yield [y, from, x - 1];
    }
  }
}

const quantile = (values, share) =>
  Float64Array.from(values).sort()[Math.floor(share * values.length)];
const median = (values) => quantile(values, 0.5);
