// A model's name, what it does in a sentence, its headline figures, and which version this is.

import { button, choice, facts, h } from "../parts/dom.js";
import { count, number, percent, whole } from "../parts/format.js";
import { isPhoto, isText } from "../parts/rows.js";
import { addressOf, currentPlace } from "../state/address.js";

export function heading(model, replaced) {
  const { about } = model;
  const title = h("div", h("div.row", h("h1", about.name), versions(model)), purpose(about));
  return [title, facts(headlines(about), "dl.row.headlines"), versionNews(model, replaced)];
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
  const news = (...words) => h("p.caution.news", { role: "status" }, words);
  if (version === serving)
    return replaced && news(`Version ${version} has replaced version ${replaced}.`);
  if (!serving) return null;
  const here = roleOf(model, version) === "staged" ? "is staged" : "is not the one serving";
  const open = button(".link", `Open version ${serving}`, () => openVersion(model, serving));
  return news(`Version ${version} ${here}. `, open);
}

function purpose({ kind, trees, image, columns, targets, classes }) {
  const subject = `A ${kind === "forest" ? "soft" : kind} ${trees > 1 ? `forest of ${count(trees, "tree")}` : "tree"}`;
  const photos = columns.some(isPhoto) && "photos";
  const pictures = image ? `${image.width} × ${image.height} pictures` : photos;
  const sorts = pictures && classes?.length && count(classes.length, "class", "classes");
  if (sorts) return h("p.muted", `${subject} that sorts ${pictures} into ${sorts}`);
  const source = pictures || (columns.every(isText) ? "text" : count(columns.length, "column"));
  const target = targets.length > 3 ? count(targets.length, "target") : targets.join(" and ");
  return h("p.muted", `${subject} that predicts `, h("b", target), ` from ${source}`);
}

function headlines({ scores, nodes, examples, teachable }) {
  const has = (name) => typeof scores[name] === "number";
  return [
    has("error") && ["Validation accuracy", percent(1 - scores.error)],
    has("rmse") && ["Validation RMSE", number(scores.rmse)],
    has("r2") && ["R²", number(scores.r2)],
    ["Nodes", whole(nodes)],
    teachable && ["Taught", whole(examples)],
  ];
}
