// How a model is doing in service: its quality, drift and versions, and what it holds on someone.

import { bars } from "../parts/charts.js";
import { card, fill, h } from "../parts/dom.js";
import { count } from "../parts/format.js";
import { inWords, logIsOff } from "../parts/problems.js";
import { live, tick } from "../state/live.js";
import { outcomesCard, qualityCard } from "./quality.js";
import { referenceCard } from "./references.js";
import { versionsCard } from "./versions.js";

const COLUMNS_SHOWN = 12;

export function healthView(model) {
  if (!model.about.log_days)
    return { element: h("div.two", logIsOff("Quality and drift"), versionsCard(model)) };
  const quality = qualityCard(model);
  const outcomes = outcomesCard(model, quality.update);
  const logged = h("div.stack.private", driftCard(model), referenceCard(model, quality.update));
  const side = h("div.stack", h("div.private", outcomes.element), versionsCard(model));
  const element = h("div.two.health", h("div.stack", quality.element, logged), side);
  return { element, open: outcomes.open };
}

/** It follows the traffic, which changes no revision, so it is fetched again by the clock. */
function driftCard(model) {
  const body = h("div.stack");
  // A model with no training rows has nothing to drift from, which is no fault.
  const unmeasurable = (error) => (error.status === 409 ? { error } : Promise.reject(error));
  const load = (signal) => model.call("GET", "/drift", { signal, seconds: 30 }).catch(unmeasurable);
  const draw = (reply) =>
    fill(body, reply.error ? h("p.muted", inWords(reply.error)) : driftOf(reply));
  const { notice } = live(model, [body], load, draw, { stamp: () => `${model.stamp} ${tick(10)}` });
  const hint = "How far recent rows are from the training rows: 0 is alike, 1 is apart";
  return card("Drift", { hint }, notice, body);
}

function driftOf({ rows, columns, predictions }) {
  if (!rows) return h("p.muted", "No prediction has been logged yet.");
  const item = ([name, { distance, drifted }]) => ({
    name,
    amount: distance,
    badge: drifted && h("span.badge.doubt", "drifted"),
    colour: drifted ? "var(--down)" : "var(--edge)",
  });
  const ranked = Object.entries(columns)
    .filter(([, { distance }]) => distance !== null)
    .sort(([, one], [, other]) => other.drifted - one.drifted || other.distance - one.distance);
  const moved = ranked.filter(([, { drifted }]) => drifted).length;
  const rest = ranked.splice(COLUMNS_SHOWN);
  const found = moved ? count(moved, "column has", "columns have") : "no column has";
  const still = moved ? "The answers have not." : "Nor have the answers.";
  const answers = predictions.drifted ? "The answers have drifted." : still;
  const verdict = `In the latest ${count(rows, "row")}, ${found} drifted. ${answers}`;
  const items = [["The answers", predictions], ...ranked].map(item);
  return [
    h(moved || predictions.drifted ? "p.caution" : "p", verdict),
    bars("Drift", items, (distance) => distance.toFixed(2), 1),
    rest.length > 0 && h("p.note", `and ${count(rest.length, "column")} that moved less`),
  ];
}
