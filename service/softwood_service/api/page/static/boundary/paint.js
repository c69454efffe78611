// Drawing a tree: its edges and dots on a canvas, and over that a mark for each node with room.

import { h } from "../parts/dom.js";
import { label } from "../parts/format.js";
import { previewOf, takesPictures, thumbnailOf } from "../parts/rows.js";
import { clamp } from "./camera.js";

const MANY = 1500;
const MOST_EDGES = 500;
/** The distance between neighbours from which a node shows its picture, its label, or its cells. */
const [PICTURE_ROOM, LABEL_ROOM, CELLS_ROOM] = [24, 36, 150];
const CELLS_SHOWN = 2;

/** `scene` is {tree, layout, path, selected, colourOf}. Gives the nodes that are in view. */
export function paint(canvas, camera, { tree, layout, path, selected, colourOf }) {
  const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
  Object.assign(canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  const inView = tree.nodes.filter((node) => camera.sees(node, -70));

  function stroke(nodes, strokeStyle, lineWidth, before = (node) => node.above) {
    context.beginPath();
    for (const node of nodes.filter(before)) {
      const [[x, y], [toX, toY]] = [camera.project(before(node)), camera.project(node)];
      context.moveTo(x, y);
      if (layout.tiered) context.bezierCurveTo(x, (y + toY) / 2, toX, (y + toY) / 2, toX, toY);
      else context.lineTo(toX, toY);
    }
    Object.assign(context, { strokeStyle, lineWidth, lineCap: "round" }).stroke();
  }

  function dots(nodes, radius, fillStyle) {
    context.fillStyle = fillStyle;
    for (const [x, y] of nodes.map((node) => camera.project(node))) {
      // A tiny square looks the same, and is much quicker.
      if (radius < 2) context.fillRect(x - radius, y - radius, 1.7 * radius, 1.7 * radius);
      else (context.beginPath(), context.arc(x, y, radius, 0, 2 * Math.PI), context.fill());
    }
  }

  if (tree.nodes.length <= MANY) stroke(tree.nodes, "#8886", 1.25);
  else {
    // All edges would be a grey wash, so keep those of the nodes in view that have many children.
    const step = Math.ceil(inView.length / MOST_EDGES);
    const edges = step > 1 ? inView.filter(({ below }) => below.length >= step / 4) : inView;
    stroke(edges, "#8884", 1 / ratio);
    stroke([selected, ...selected.below], "#888", 1);
  }
  const radius = clamp(0.24 * layout.room * camera.zoom, 1.1, 7);
  for (const [colour, nodes] of Map.groupBy(inView, (node) => colourOf(node.label)))
    dots(nodes, radius, colour);
  const lit = getComputedStyle(canvas).getPropertyValue("--path");
  // A lesson at the end of a path may hang from another node than the one before it.
  stroke(path, lit, 4, (node) => path[path.indexOf(node) - 1]);
  dots(path, 5.5, lit);
  return inView;
}

/**
 * The marks of the chosen node, of the path, and then of whichever nodes in view have room.
 * Each is {node, element, wantsRow}.
 */
export function marksOf(camera, { tree, layout, path, selected, colourOf }, inView) {
  const { about } = tree.model;
  const [pictured, room] = [takesPictures(about), layout.room * camera.zoom];
  const others = room < (pictured ? PICTURE_ROOM : LABEL_ROOM) ? [] : inView;
  const wantsRow = pictured || room >= CELLS_ROOM;
  const marks = [];
  for (const node of new Set([selected, path[0], ...path.toReversed(), ...others])) {
    // Of several targets, the first stands for the node, as in its colour.
    const text = label(about, [node.label].flat()[0]);
    const row = wantsRow && node.example.row;
    const [x, y] = camera.project(node);
    const [width, height] = sizeOf(row && (pictured ? "picture" : "cells"), text, room);
    const touches = (other) =>
      2 * Math.abs(x - other.x) < width + other.width - 6 &&
      2 * Math.abs(y - other.y) < height + other.height - 6;
    if (marks.some(touches)) continue;
    const element = h(
      `div.mark${path.includes(node) ? ".lit" : ""}${node === selected ? ".chosen" : ""}`,
      { "--x": x, "--y": y, "--width": width, "--colour": colourOf(node.label) },
      node.taught && h("span.badge.taught", "taught"),
      h("b.clip", text),
      row &&
        (node.view ??= pictured ? thumbnailOf(about, row) : previewOf(about, row, CELLS_SHOWN)),
    );
    marks.push({ node, element, wantsRow, x, y, width, height });
  }
  return marks;
}

/** About how wide and high a mark is, if it `shows` a picture, cells, or only this text. */
function sizeOf(shows, text, room) {
  if (shows === "picture") return Array(2).fill(clamp(0.68 * room, 30, 72));
  if (shows === "cells") return [Math.min(room - 14, 176), 100];
  return [Math.min(18 + 7 * text.length, Math.max(room - 6, 72)), 22];
}
