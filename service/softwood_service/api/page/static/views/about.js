// What a model takes, how well it does, what matters to it, and its state.

import { liveClasses } from "../inputs/labels.js";
import { bars, largest, together } from "../parts/charts.js";
import { tag } from "../parts/colours.js";
import { card, facts, fill, folded, h } from "../parts/dom.js";
import { cell, count, number, percent } from "../parts/format.js";
import { heatOf, isEncoded } from "../parts/rows.js";
import { table } from "../parts/table.js";
import { live } from "../state/live.js";

const IMPORTANT_SHOWN = 20;
const CATEGORIES_SHOWN = 6;
const SCORES = [
  ["error", "Accuracy", (error) => percent(1 - error)],
  ["baseline_error", "Accuracy of the commonest class", (error) => percent(1 - error)],
  ["log_loss", "Log loss", number],
  ["rmse", "RMSE", number],
  ["baseline_rmse", "RMSE of the mean", number],
  ["mae", "Mean absolute error", number],
  ["r2", "R²", number],
];
const STATE = [
  ["version", "Version", String],
  ["trees", "Trees", number],
  ["nodes", "Nodes", number],
  ["revision", "Revision", number],
  ["examples", "Taught examples", number],
  ["unfit", "of which this version cannot read", number],
  ["running_accuracy", "Right before being taught", percent],
  ["running_rmse", "RMSE before being taught", (each) => [each].flat().map(number).join(", ")],
  ["digest", "Digest", (digest) => h("code", { title: digest }, digest.slice(0, 12))],
];

export function aboutView(model) {
  const { kind, image, settings } = model.about;
  const [inputs, state] = [h("div.stack"), h("div.stack")];
  model.watch((about) => {
    const classes = liveClasses(about).map((each) => h("span.chip", tag(about, each)));
    const classCard = classes.length > 0 && card("Classes", {}, h("p.row", classes));
    fill(inputs, image ? picturesCard(image) : columnsCard(about.columns), classCard);
    const { rows } = about.scores;
    const hint = `On ${count(rows ?? 0, "validation row")}, before any lesson`;
    fill(
      state,
      card("Scores", { hint: rows ? hint : "No rows were held out" }, known(SCORES, about.scores)),
      card("State", {}, known(STATE, { ...about, unfit: about.unfit || null })),
    );
  });
  const write = (value) => (typeof value === "object" ? JSON.stringify(value) : cell(value));
  const names = Object.keys(settings).map((name) => [name, name, write]);
  const left = h("div.stack", kind === "forest" && importanceCard(model), inputs);
  const right = h("div.stack", state, folded("Training settings", known(names, settings)));
  return { element: h("div.two", left, right) };
}

/** The facts that `values` has. Each of `wanted` is [key, name, how to write it]. */
function known(wanted, values) {
  const given = wanted.filter(([key]) => (values[key] ?? null) !== null);
  return facts(given.map(([key, name, write]) => [name, write(values[key])]));
}

function importanceCard(model) {
  const { image } = model.about;
  const body = h("div");
  const load = (signal) => model.call("GET", "/importance", { signal });
  const draw = ({ importance }) => fill(body, (image ? ofPixels : ofColumns)(importance));
  const hint = `Each ${image ? "pixel" : "column"}’s share of what moves the answers`;
  return card("Importance", { hint }, live(model, [body], load, draw).notice, body);
}

const ofPixels = (amounts) => h("figure.pair", heatOf(amounts, "Importance of each pixel"));

function ofColumns(amounts) {
  const total = together("all", Object.values(amounts)).amount || 1;
  const items = Object.entries(amounts).map(([name, amount]) => ({ name, amount: amount / total }));
  return bars("Importance", largest(items, IMPORTANT_SHOWN), percent);
}

function columnsCard(columns) {
  const shown = [
    ["Name", ({ name }) => name, "td.strong"],
    ["Type", ({ type }) => h("span.badge", type)],
    ["Typical", (column) => !isEncoded(column) && cell(column.typical)],
    ["In training", inTraining, "td.muted.wraps"],
  ];
  return card("Columns", {}, table("Columns", columns, shown, ".stacked"));
}

function inTraining({ categories, low, high, encoder }) {
  if (encoder) return `read by ${encoder.name}${encoder.licence ? ` (${encoder.licence})` : ""}`;
  if (!categories) return low !== undefined && `${cell(low)} to ${cell(high)}`;
  const more = categories.length - CATEGORIES_SHOWN;
  return [
    categories.slice(0, CATEGORIES_SHOWN).join(", "),
    more > 0 && ` and ${number(more)} more`,
  ];
}

function picturesCard({ width, height, channels, low, high }) {
  const listed = [
    ["Size", `${width} × ${height} pixels`],
    ["Colours", channels === 1 ? "grey" : "red, green and blue"],
    ["From black to white", `${number(low)} to ${number(high)}`],
  ];
  return card("Pictures", { hint: "A file of another size is stretched to fit" }, facts(listed));
}
