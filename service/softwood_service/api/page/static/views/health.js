// How a model is doing in service: drift, live accuracy, and its versions.

import { bars } from "../parts/bars.js";
import { button, card, facts, fill, h, refill } from "../parts/dom.js";
import { count, number, percent } from "../parts/format.js";
import { inWords, logIsOff } from "../parts/problems.js";
import { live } from "../state/live.js";
import { openVersion, roleOf } from "./heading.js";

const COLUMNS_SHOWN = 25;
const REFRESH_MILLISECONDS = 10_000;

export function healthView(model) {
  const logs = Boolean(model.about.log_days);
  const versions = h("div.stack");
  model.watch(() => refill(versions, versionList(model)));
  const accuracy =
    logs &&
    measured(
      model,
      "Live accuracy",
      "On the latest logged predictions that got a label",
      "/accuracy",
      accuracyOf,
    );
  const drift = logs
    ? measured(
        model,
        "Drift",
        "How far recent rows are from the training rows: 0 is alike, 1 is apart",
        "/drift",
        driftOf,
      )
    : logIsOff("Drift and live accuracy");
  return {
    element: h(
      "div.two",
      h("div.stack", drift),
      h("div.stack", accuracy, card("Versions", {}, versions)),
    ),
  };
}

/** These follow the traffic, which changes no revision, so they are fetched again by the clock. */
function measured(model, title, hint, route, describe) {
  const body = h("div.stack");
  const stamp = () => `${model.stamp} ${Math.floor(Date.now() / REFRESH_MILLISECONDS)}`;
  // A model with no training rows has nothing to drift from, which is no fault.
  const unmeasurable = (error) => (error.status === 409 ? { error } : Promise.reject(error));
  const load = (signal) => model.call("GET", route, { signal, seconds: 30 }).catch(unmeasurable);
  const draw = (reply) =>
    fill(body, reply.error ? h("p.muted", inWords(reply.error)) : describe(reply, model.about));
  return card(title, { hint }, live(model, [body], load, draw, { stamp }).notice, body);
}

function driftOf({ rows, columns, predictions }) {
  if (!rows) return h("p.muted", "No prediction has been logged yet.");
  const item = ([name, { distance, drifted }]) => ({
    name,
    share: distance,
    text: [drifted && h("span.badge.doubt", "drifted"), " ", distance.toFixed(2)],
    colour: drifted ? "var(--down)" : "var(--edge)",
  });
  const ranked = Object.entries(columns)
    .filter(([, { distance }]) => distance !== null)
    .sort(([, one], [, other]) => other.drifted - one.drifted || other.distance - one.distance);
  const moved = ranked.filter(([, { drifted }]) => drifted).length;
  const rest = ranked.splice(COLUMNS_SHOWN);
  const answers = predictions.drifted ? "The answers have drifted." : "The answers have not.";
  const found = moved
    ? `${count(moved, "column has", "columns have")} drifted`
    : "no column has drifted";
  return [
    h(
      moved || predictions.drifted ? "p.caution" : "p",
      `In the latest ${count(rows, "row")}, ${found}. ${moved || predictions.drifted ? answers : "Nor have the answers."}`,
    ),
    bars("Drift", [["The answers", predictions], ...ranked].map(item)),
    rest.length > 0 && h("p.note", `and ${count(rest.length, "column")} that moved less`),
  ];
}

function accuracyOf({ labelled, accuracy, rmse }, { scores }) {
  if (!labelled)
    return h(
      "p.muted",
      "None has a label yet. Label some under “Review”, or send feedback by a prediction’s id.",
    );
  const hasClasses = accuracy !== undefined;
  const trained = hasClasses ? scores.error : scores.rmse;
  return [
    h(
      "p.prediction",
      hasClasses ? percent(accuracy) : `RMSE ${[rmse].flat().map(number).join(", ")}`,
    ),
    facts([
      ["Labelled predictions", number(labelled)],
      typeof trained === "number" && [
        "On validation rows",
        hasClasses ? percent(1 - trained) : number(trained),
      ],
    ]),
    h("p.note", "Labels from the review queue are of the hardest rows, and lower the accuracy."),
  ];
}

function versionList(model) {
  const { versions, errors, staged = [] } = model.about;
  const line = (version) => {
    const role = roleOf(model, version);
    const open = button(".link", "Open", () => openVersion(model, version), {
      "aria-label": `Open version ${version}`,
    });
    const here = version === model.version ? h("span.note", "on show") : role !== "failed" && open;
    return h(
      "li",
      h("span.tag", h("b", `Version ${version}`), role && h(`span.badge.${role}`, role)),
      here,
      role === "failed" && h("p.problem", errors[version]),
    );
  };
  const promoting = staged.length > 0 && [
    h("p.note", "A staged version answers only those who name it. To let it serve:"),
    h("code.command", `softwood promote models/${model.name}/${Math.max(...staged)}`),
  ];
  return [h("ul.versions", versions.toReversed().map(line)), promoting];
}
