// A model's name, what it does in a sentence, and its headline figures.

import { addressOf, currentPlace } from "../address.js";
import { choice, h } from "../dom.js";
import { count, number, percent } from "../format.js";

export function heading(model) {
  const { about } = model;
  const figures = headlines(about).map(([name, text]) => h("div", h("dt", name), h("dd", text)));
  return [
    h(
      "div.title",
      h("div.name", h("h1", about.name), version(model)),
      h("p.muted", purpose(about)),
    ),
    h("dl.headlines", figures),
  ];
}

function version({ about, name }) {
  if (about.versions.length < 2) return h("span.badge", `version ${about.version}`);
  const options = about.versions.map((each) => [each, `version ${each}`]).reverse();
  return choice("Version", options, about.version, (chosen) => {
    location.hash = addressOf({ model: name, version: chosen, view: currentPlace().view });
  });
}

function purpose({ kind, trees, image, columns, targets, classes }) {
  const what =
    trees > 1 ? `${kind === "forest" ? "soft" : kind} forest of ${count(trees, "tree")}` : null;
  const subject = what ?? (kind === "forest" ? "soft tree" : "boundary tree");
  if (image && classes) {
    const pictures = `${image.width} × ${image.height} pictures`;
    return `A ${subject} that sorts ${pictures} into ${count(classes.length, "class", "classes")}`;
  }
  const source = image
    ? `${image.width} × ${image.height} pictures`
    : count(columns.length, "column");
  const target = targets.length > 3 ? count(targets.length, "target") : targets.join(" and ");
  return [`A ${subject} that predicts `, h("b", target), ` from ${source}`];
}

function headlines({ scores, nodes, examples }) {
  return [
    "error" in scores && ["Validation accuracy", percent(1 - scores.error)],
    "rmse" in scores && ["Validation RMSE", number(scores.rmse)],
    "r2" in scores && ["R²", number(scores.r2)],
    ["Nodes", nodes.toLocaleString("en")],
    examples !== undefined && ["Taught", examples.toLocaleString("en")],
  ].filter(Boolean);
}
