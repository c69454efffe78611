// One row's prediction, with its probabilities or its interval, and what to beware of.

import { classBars } from "../parts/charts.js";
import { h } from "../parts/dom.js";
import { chance, label, number, percent, range, sentence, warningText } from "../parts/format.js";
import { cautions } from "../parts/problems.js";
import { takesPictures } from "../parts/rows.js";

const CLASSES_SHOWN = 4;
const UNUSUAL = 99;

export function answerOf(about, reply) {
  const warned = h("div.stack.cautions", cautions(warningsOf(about, reply)));
  return [reply.classes ? classAnswer(about, reply) : valueAnswer(about, reply), warned];
}

/** The same in one line. */
export function briefly(about, reply) {
  const { predictions, classes, probabilities } = reply;
  const [warning] = warningsOf(about, reply);
  return [
    h("b.clip", label(about, predictions[0])),
    classes && h("span.muted", chance(probabilities[0][classes.indexOf(predictions[0])])),
    warning && h("span.note", sentence(warning)),
  ];
}

function warningsOf({ scores }, { warnings = [], unusual, confident }) {
  const far = `this is unusual: ${UNUSUAL}% of validation rows were more like what the model knows`;
  return [
    ...warnings.map(warningText),
    scores.rows && unusual?.[0] >= UNUSUAL && far,
    confident?.[0] === false && "not confident: this one would go to a person",
  ].filter(Boolean);
}

function valueAnswer({ targets, scores: { mae }, settings }, { predictions, intervals }) {
  const values = [predictions[0]].flat().map((value, at) => said(targets[at], number(value)));
  const name = settings.interval ? `${percent(settings.interval)} interval` : "Interval";
  const miss =
    values.length === 1 && mae > 0 && `On validation rows it is off by ${number(mae)} on average.`;
  return [values, h("p.muted", intervals ? [`${name}: `, h("b", range(intervals[0]))] : miss)];
}

function classAnswer(about, { predictions: [prediction], classes, probabilities: [shares] }) {
  const { targets, positive, threshold } = about;
  const rule =
    threshold !== null &&
    positive !== null &&
    h("p.muted", `${positive} is predicted from ${percent(threshold)} up.`);
  return [
    said(takesPictures(about) ? null : targets[0], String(prediction), rule),
    classBars("Probabilities", classes, shares, { most: CLASSES_SHOWN, write: chance, full: 1 }),
  ];
}

function said(target, text, note) {
  const title = h("p.muted", target ? `Predicted ${target}` : "Prediction");
  return h("div", title, h(text.length > 16 ? "p.prediction.long" : "p.prediction", text), note);
}
