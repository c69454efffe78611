// Painting a tree: every node as a dot, and as a fuller mark wherever there is room for one.

import { drawMark, markFor } from "./marks.js";

const MANY = 1500;
const MOST_EDGES = 500;

/**
 * `scene` is {tree, layout, path, selected, colourOf, onready}.
 * Gives the marks that were drawn, each {node, x, y, width, height, showsRow}.
 */
export function paint(canvas, camera, scene) {
  const { tree, layout, path, selected, colourOf } = scene;
  const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
  Object.assign(canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  const theme = themeOf(canvas);
  const room = layout.room * camera.zoom;
  const inView = tree.nodes.filter((node) => {
    const [x, y] = camera.project(node);
    return x > -70 && y > -70 && x < width + 70 && y < height + 70;
  });

  const edge = (from, to) => {
    const [[x, y], [toX, toY]] = [camera.project(from), camera.project(to)];
    context.moveTo(x, y);
    if (layout.tiered) context.bezierCurveTo(x, (y + toY) / 2, toX, (y + toY) / 2, toX, toY);
    else context.lineTo(toX, toY);
  };
  const stroke = (nodes, strokeStyle, lineWidth, globalAlpha) => {
    Object.assign(context, { strokeStyle, lineWidth, globalAlpha, lineCap: "round" });
    context.beginPath();
    // A lesson at the end of a path may hang from another node than the one before it.
    nodes.forEach((node, at) => {
      const from = nodes === path ? path[at - 1] : node.above;
      if (from) edge(from, node);
    });
    context.stroke();
    context.globalAlpha = 1;
  };

  const dots = (nodes, radius, fillStyle) => {
    context.fillStyle = fillStyle;
    for (const node of nodes) {
      const [x, y] = camera.project(node);
      // At this size a square looks the same, and is much quicker.
      if (radius < 2) {
        context.fillRect(x - 0.85 * radius, y - 0.85 * radius, 1.7 * radius, 1.7 * radius);
      } else {
        context.beginPath();
        context.arc(x, y, radius, 0, 2 * Math.PI);
        context.fill();
      }
    }
  };

  if (tree.nodes.length <= MANY) stroke(tree.nodes, theme.edge, 1.25, 1);
  else {
    // All edges would be a grey wash, so keep those of the nodes in view that have many children.
    const step = Math.ceil(inView.length / MOST_EDGES);
    const edges = step > 1 ? inView.filter(({ below }) => below.length >= step / 4) : inView;
    stroke(edges, theme.edge, 1 / ratio, 0.6);
    stroke([selected, ...selected.below], theme.muted, 1, 1);
  }
  const radius = Math.min(Math.max(room * 0.24, 1.1), 7);
  for (const [colour, nodes] of Map.groupBy(inView, (node) => colourOf(node.label)))
    dots(nodes, radius, colour);
  stroke(path, theme.path, 11, 0.22);
  stroke(path, theme.path, 3.5, 1);
  dots(path, 5.5, theme.path);

  const first = new Set([selected, path[0], ...path.toReversed()].filter(Boolean));
  const marks = [];
  for (const node of new Set([...first, ...inView])) {
    const mark = markFor(context, theme, scene, node, room, first.has(node));
    if (!mark) continue;
    [mark.x, mark.y] = camera.project(node);
    if (!marks.some((other) => overlap(mark, other))) marks.push(mark);
  }
  for (const mark of marks.toReversed()) drawMark(context, theme, scene, mark);
  return marks;
}

function overlap(one, other) {
  const apart = (along, size) =>
    Math.abs(one[along] - other[along]) * 2 > one[size] + other[size] - 6;
  return !apart("x", "width") && !apart("y", "height");
}

function themeOf(canvas) {
  const style = getComputedStyle(canvas);
  const names = ["ink", "muted", "card", "edge", "path", "accent"];
  const colours = names.map((name) => [name, style.getPropertyValue(`--${name}`)]);
  return { ...Object.fromEntries(colours), font: style.fontFamily };
}
