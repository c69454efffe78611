// What a model takes, how well it does, what matters to it, and its state.

import { bars } from "../bars.js";
import { tag } from "../colours.js";
import { card, fill, h } from "../dom.js";
import { cell, count, number, percent } from "../format.js";
import { problemArea } from "../problems.js";
import { heatOf } from "../rows.js";
import { table } from "./table.js";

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
  const element = h("div.about");
  const problems = problemArea();
  const weights = h("div");

  function shown() {
    const { about } = model;
    const isForest = about.kind === "forest";
    const hint = `Each ${about.image ? "pixel" : "column"}’s share of what moves the answers`;
    const { rows } = about.scores;
    fill(
      element,
      h(
        "div.stack",
        isForest && card("Importance", { hint }, problems.element, weights),
        about.image ? pictures(about.image) : columns(about.columns),
        about.classes &&
          card(
            "Classes",
            {},
            h(
              "p.tags",
              about.classes.map((each) => tag(about, each)),
            ),
          ),
      ),
      h(
        "div.stack",
        card(
          "Scores",
          { hint: rows ? `On ${count(rows, "validation row")}` : "Too few rows to hold any out" },
          facts(known(SCORES, about.scores)),
        ),
        card("State", {}, facts(known(STATE, about)), failures(about.errors)),
        h("details.card", h("summary", "Training settings"), facts(settings(about.settings))),
      ),
    );
    if (isForest && !weights.hasChildNodes()) {
      problems.attempt(async () =>
        fill(weights, importance((await model.call("GET", "/importance")).importance)),
      );
    }
  }

  model.addEventListener("change", () => element.hidden || shown());
  return { element, shown };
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
  const range = ({ categories, low, high }) => {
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
    h("td", cell(each.typical)),
    h("td.muted.wraps", range(each)),
  ]);
  return card("Columns", {}, table("Columns", heads, lines));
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

function failures(errors) {
  return Object.entries(errors).map(([version, why]) =>
    h("p.problem", `Version ${version} did not load: ${why}`),
  );
}

const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
