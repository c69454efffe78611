// A node's mark on the canvas: its picture, its label, or a card with the start of its row.

import { cell, label } from "../parts/format.js";
import { cellsOf, isText, takesPictures } from "../parts/rows.js";

const PICTURE_ROOM = 24;
const LABEL_ROOM = 36;
const CARD_ROOM = 150;
const CARD_CELLS = 4;
const LINE = 16;

/** The fullest mark that `room` allows, or null for a mere dot. A `vital` node always gets one. */
export function markFor(context, theme, { tree, layout }, node, room, vital) {
  const { about } = tree.model;
  const pictured = takesPictures(about);
  if (room < (pictured ? PICTURE_ROOM : LABEL_ROOM) && !vital) return null;
  // Of several targets, the first stands for the node, as in its colour.
  const text = label(about, [node.label].flat()[0]);
  const hasRow = "row" in node.example;
  if (pictured && hasRow) {
    const side = Math.min(Math.max(room * (layout.tiered ? 0.72 : 0.62), vital ? 28 : 0), 72);
    return { node, text, kind: "picture", width: side, height: side, showsRow: true };
  }
  if (room >= CARD_ROOM && hasRow) {
    const height = 38 + LINE * Math.min(about.columns.length, CARD_CELLS);
    const width = Math.min(
      room - 14,
      about.columns.some(({ name }) => name.length > 6) || about.columns.some(isText) ? 176 : 112,
    );
    return { node, text, kind: "card", width, height, showsRow: true };
  }
  context.font = `600 11.5px ${theme.font}`;
  const width = Math.min(context.measureText(text).width + 16, Math.max(room - 6, vital ? 96 : 48));
  const showsRow = pictured || room >= CARD_ROOM;
  return { node, text, kind: "label", width: Math.max(width, 22), height: 22, showsRow };
}

export function drawMark(context, theme, scene, mark) {
  const { node, kind, x, y, width, height } = mark;
  const colour = scene.colourOf(node.label);
  const corner = { picture: width / 6, card: 9, label: 11 }[kind];
  const outline = (grown) => {
    context.beginPath();
    context.roundRect(
      x - width / 2 - grown,
      y - height / 2 - grown,
      width + 2 * grown,
      height + 2 * grown,
      corner + grown,
    );
  };
  const layer = (grown, fillStyle, globalAlpha = 1) => {
    outline(grown);
    Object.assign(context, { fillStyle, globalAlpha }).fill();
    context.globalAlpha = 1;
  };

  const lit = scene.path.includes(node);
  const border = kind === "picture" ? Math.min(2.5, width / 12) : 1.5;
  if (node === scene.selected) layer(border + 9, lit ? theme.path : theme.ink, 0.25);
  if (lit || node === scene.selected) {
    layer(border + 4.5, lit ? theme.path : theme.ink);
    layer(border + 2, theme.card);
  }
  layer(border, colour);
  layer(0, theme.card);
  if (kind === "picture") {
    context.save();
    context.clip();
    const picture = scene.tree.pictureOf(node, scene.onready);
    context.imageSmoothingEnabled = picture.width > width / 2;
    context.drawImage(picture, x - width / 2, y - height / 2, width, height);
    context.restore();
    if (width >= 30)
      badge(context, theme, mark.text, colour, x + width / 2 - 2, y + height / 2 - 1);
  } else {
    layer(0, colour, kind === "card" ? 0.07 : 0.18);
    if (kind === "card") cardText(context, theme, scene.tree.model.about, mark);
    else
      write(context, mark.text, `600 11.5px ${theme.font}`, theme.ink, "center", x, y, width - 10);
  }
  if (node.taught) badge(context, theme, "taught", theme.accent, x, y - height / 2 - 9, theme.card);
}

function cardText(context, theme, about, { node, text, x, y, width, height }) {
  const [left, right, top] = [x - width / 2 + 10, x + width / 2 - 10, y - height / 2];
  write(context, text, `650 13px ${theme.font}`, theme.ink, "left", left, top + 17, width - 20);
  const font = `400 11px ${theme.font}`;
  for (const [at, value] of cellsOf(about, node.example.row).slice(0, CARD_CELLS).entries()) {
    const line = top + 37 + at * LINE;
    if (isText(about.columns[at])) {
      write(context, cell(value), font, theme.ink, "left", left, line, width - 20);
      continue;
    }
    const used = write(context, cell(value), font, theme.ink, "right", right, line, width * 0.5);
    write(
      context,
      about.columns[at].name,
      font,
      theme.muted,
      "left",
      left,
      line,
      width - 26 - used,
    );
  }
}

function badge(context, theme, text, colour, x, y, ink = "#fff") {
  const font = `700 10px ${theme.font}`;
  context.font = font;
  const width = Math.min(Math.max(context.measureText(text).width + 9, 15), 56);
  context.beginPath();
  context.roundRect(x - width / 2, y - 7.5, width, 15, 8);
  Object.assign(context, { fillStyle: colour, strokeStyle: theme.card, lineWidth: 2.5 });
  context.stroke();
  context.fill();
  write(context, text, font, ink, "center", x, y, width - 6);
}

/** Writes as much of `text` as fits in `most`, and gives the width that it took. */
function write(context, text, font, fillStyle, textAlign, x, y, most) {
  Object.assign(context, { font, fillStyle, textAlign, textBaseline: "middle" });
  let shown = text.slice(0, 60);
  const letters = [...shown];
  while (letters.length > 1 && context.measureText(shown).width > most) {
    letters.pop();
    shown = `${letters.join("")}…`;
  }
  context.fillText(shown, x, y + 0.5);
  return context.measureText(shown).width;
}
