// One row's prediction, with its probabilities or its interval, and what to beware of.

import { bars } from "../parts/bars.js";
import { classColour } from "../parts/colours.js";
import { h } from "../parts/dom.js";
import { chance, label, number, percent, range, sentence, warningText } from "../parts/format.js";
import { cautions } from "../parts/problems.js";
import { takesPictures } from "../parts/rows.js";

const CLASSES_SHOWN = 4;
const UNUSUAL = 99;

export function answerOf(about, reply) {
  const warned = h("div.cautions", cautions(warningsOf(about, reply)));
  return [reply.classes ? classAnswer(about, reply) : valueAnswer(about, reply), warned];
}

/** The same in one line. */
export function briefly(about, reply) {
  const { predictions, classes, probabilities } = reply;
  const [warning] = warningsOf(about, reply);
  return [
    h("b.clip", label(about, predictions[0])),
    classes && h("span.muted", chance(probabilities[0][classes.indexOf(predictions[0])])),
    warning && h("span.doubt", sentence(warning)),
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

function valueAnswer(about, { predictions, intervals }) {
  const values = [predictions[0]].flat().map((value, at) => said(about.targets[at], number(value)));
  const { mae } = about.scores;
  const miss =
    values.length === 1 && mae && `On validation rows it is off by ${number(mae)} on average.`;
  return [
    h("div.values", values),
    h("p.muted", intervals ? interval(about, intervals[0]) : miss || null),
  ];
}

function interval({ settings }, bounds) {
  const name = settings.interval ? `${percent(settings.interval)} interval` : "Interval";
  return [`${name}: `, h("b", range(bounds))];
}

function classAnswer(about, { predictions: [prediction], classes, probabilities }) {
  const ranked = probabilities[0]
    .map((share, at) => ({ name: String(classes[at]), share, colour: classColour(at) }))
    .sort((one, other) => other.share - one.share);
  const rest = ranked.splice(ranked.length > CLASSES_SHOWN ? CLASSES_SHOWN - 1 : CLASSES_SHOWN);
  if (rest.length) {
    const share = rest.reduce((sum, each) => sum + each.share, 0);
    ranked.push({ name: "all others", share, colour: classColour(-1) });
  }
  const rule =
    about.threshold !== null &&
    about.positive !== null &&
    h("p.muted", `${about.positive} is predicted from ${percent(about.threshold)} up.`);
  return [
    h("div", said(takesPictures(about) ? null : about.targets[0], String(prediction)), rule),
    bars(
      "Probabilities",
      ranked.map((each) => ({ ...each, text: chance(each.share) })),
    ),
  ];
}

function said(target, text) {
  return h(
    "div",
    h("p.muted", target ? `Predicted ${target}` : "Prediction"),
    h(text.length > 16 ? "p.prediction.long" : "p.prediction", text),
  );
}
