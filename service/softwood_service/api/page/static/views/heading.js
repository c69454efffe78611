// A model's name, what it does in a sentence, its headline figures, and which version this is.

import { choice, h } from "../parts/dom.js";
import { count, number, percent } from "../parts/format.js";
import { isPhoto, isText } from "../parts/rows.js";
import { addressOf, currentPlace } from "../state/address.js";

export function heading(model, replaced) {
  const { about } = model;
  const figures = headlines(about).map(([name, text]) => h("div", h("dt", name), h("dd", text)));
  return [
    h(
      "div.title",
      h("div.name", h("h1", about.name), versions(model)),
      h("p.muted", purpose(about)),
    ),
    h("dl.headlines", figures),
    versionNews(model, replaced),
  ];
}

/** "serving", "staged", "failed", or null for a version that only answers when it is named. */
export function roleOf({ about, serving }, version) {
  if (version in about.errors) return "failed";
  if (version === serving) return "serving";
  return about.staged?.includes(version) ? "staged" : null;
}

export function openVersion({ name }, version) {
  location.hash = addressOf({ model: name, version, view: currentPlace().view });
}

function versions(model) {
  const { versions: all, version } = model.about;
  if (all.length < 2) return h("span.badge", `version ${version}`);
  const named = (each) => `version ${each}${roleOf(model, each) === "staged" ? ", staged" : ""}`;
  const options = all.map((each) => [each, named(each)]).reverse();
  return choice("Version", options, version, (chosen) => openVersion(model, chosen));
}

function versionNews(model, replaced) {
  const { version, serving } = model;
  if (version === serving)
    return (
      replaced &&
      h("p.news", { role: "status" }, `Version ${version} has replaced version ${replaced}.`)
    );
  if (!serving) return null;
  const here = roleOf(model, version) === "staged" ? "is staged" : "is not the one serving";
  const onclick = () => openVersion(model, serving);
  return h(
    "p.news",
    `Version ${version} ${here}. `,
    h("button.link", { type: "button", onclick }, `Open version ${serving}`),
  );
}

function purpose({ kind, trees, image, columns, targets, classes }) {
  const subject = `A ${kind === "forest" ? "soft" : kind} ${trees > 1 ? `forest of ${count(trees, "tree")}` : "tree"}`;
  const pictures = image
    ? `${image.width} × ${image.height} pictures`
    : columns.some(isPhoto) && "photos";
  if (pictures && classes?.length)
    return `${subject} that sorts ${pictures} into ${count(classes.length, "class", "classes")}`;
  const source = pictures || (columns.every(isText) ? "text" : count(columns.length, "column"));
  const target = targets.length > 3 ? count(targets.length, "target") : targets.join(" and ");
  return [`${subject} that predicts `, h("b", target), ` from ${source}`];
}

function headlines({ scores, nodes, examples, teachable }) {
  const has = (name) => typeof scores[name] === "number";
  return [
    has("error") && ["Validation accuracy", percent(1 - scores.error)],
    has("rmse") && ["Validation RMSE", number(scores.rmse)],
    has("r2") && ["R²", number(scores.r2)],
    ["Nodes", nodes.toLocaleString("en")],
    teachable && ["Taught", examples.toLocaleString("en")],
  ].filter(Boolean);
}
