// What a model takes, how well it does, what matters to it, and its state.

import { liveClasses } from "../inputs/labels.js";
import { bars } from "../parts/bars.js";
import { tag } from "../parts/colours.js";
import { card, facts, fill, h } from "../parts/dom.js";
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
  const { kind, image } = model.about;
  const [inputs, state, weights] = [h("div.cards"), h("div.cards"), h("div")];
  const load = (signal) => model.call("GET", "/importance", { signal });
  const draw = (reply) => fill(weights, importance(reply.importance));
  const hint = `Each ${image ? "pixel" : "column"}’s share of what moves the answers`;
  const ranking =
    kind === "forest" &&
    card("Importance", { hint }, live(model, [weights], load, draw).notice, weights);
  const trained = h(
    "details.card",
    h("summary", "Training settings"),
    facts(settings(model.about.settings)),
  );

  model.watch((about) => {
    const { rows } = about.scores;
    const classes = liveClasses(about).map((each) => tag(about, each));
    fill(
      inputs,
      image ? pictures(image) : columns(about.columns),
      classes.length > 0 && card("Classes", {}, h("p.tags", classes)),
    );
    fill(
      state,
      card(
        "Scores",
        {
          hint: rows
            ? `On ${count(rows, "validation row")}, before any lesson`
            : "No rows were held out",
        },
        facts(known(SCORES, about.scores)),
      ),
      card("State", {}, facts(known(STATE, about))),
    );
  });
  return { element: h("div.two", h("div.stack", ranking, inputs), h("div.stack", state, trained)) };
}

function importance(amounts) {
  if (Array.isArray(amounts)) return h("figure.large", heatOf(amounts, "Importance of each pixel"));
  const ranked = Object.entries(amounts).sort((one, other) => other[1] - one[1]);
  const total = ranked.reduce((sum, [, amount]) => sum + amount, 0) || 1;
  const rest = ranked.splice(IMPORTANT_SHOWN);
  const items = ranked.map(([name, amount]) => ({
    name,
    share: amount / (ranked[0][1] || 1),
    text: percent(amount / total),
  }));
  const share = percent(rest.reduce((sum, [, amount]) => sum + amount, 0) / total);
  return [
    bars("Importance", items),
    rest.length > 0 && h("p.note", `${count(rest.length, "other column")}: ${share}`),
  ];
}

function columns(all) {
  const range = ({ categories, low, high, encoder }) => {
    if (encoder) return `read by ${encoder.name}${encoder.licence ? ` (${encoder.licence})` : ""}`;
    if (!categories) return low === undefined ? "" : `${cell(low)} to ${cell(high)}`;
    const more = categories.length - CATEGORIES_SHOWN;
    return (
      categories.slice(0, CATEGORIES_SHOWN).join(", ") +
      (more > 0 ? ` and ${number(more)} more` : "")
    );
  };
  const heads = ["Name", "Type", "Typical", "In training"].map((each) => h("th", each));
  const lines = all.map((each) => [
    h("td.strong", each.name),
    h("td", h("span.badge", each.type)),
    h("td", { "data-name": "Typical" }, !isEncoded(each) && cell(each.typical)),
    h("td.muted.wraps", { "data-name": "In training" }, range(each)),
  ]);
  return card("Columns", {}, table("Columns", heads, lines, { stacks: true }));
}

function pictures({ width, height, channels, low, high }) {
  const listed = [
    ["Size", `${width} × ${height} pixels`],
    ["Colours", channels === 1 ? "grey" : "red, green and blue"],
    ["From black to white", `${number(low)} to ${number(high)}`],
  ];
  return card("Pictures", { hint: "A file of another size is stretched to fit" }, facts(listed));
}

function known(list, values) {
  const given = list.filter(
    ([key]) => (values[key] ?? null) !== null && (key !== "unfit" || values[key]),
  );
  return given.map(([key, name, write]) => [name, write(values[key])]);
}

function settings(all) {
  const given = Object.entries(all).filter(([, value]) => value !== null);
  return given.map(([name, value]) => [
    name,
    typeof value === "object" ? JSON.stringify(value) : cell(value),
  ]);
}
