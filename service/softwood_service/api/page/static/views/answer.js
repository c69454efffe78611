// One row's prediction, with its probabilities.

import { bars } from "../bars.js";
import { classColour } from "../colours.js";
import { h } from "../dom.js";
import { number, percent } from "../format.js";

const CLASSES_SHOWN = 4;
const UNUSUAL = 99;

export function answerOf(about, { predictions: [prediction], classes, probabilities, unusual }) {
  const warning =
    unusual?.[0] >= UNUSUAL &&
    h(
      "p.caution",
      { title: `${UNUSUAL}% of validation rows were nearer to one` },
      "Unusually far from the stored examples",
    );
  if (!classes) {
    const values = [prediction].flat().map((value, at) => said(about.targets[at], number(value)));
    const { mae } = about.scores;
    const miss =
      values.length === 1 && mae && `On validation rows it is off by ${number(mae)} on average.`;
    return [h("div.values", values), h("div", miss ? h("p.muted", miss) : null, warning)];
  }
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
    h("p.muted", `${about.positive} is predicted from ${percent(about.threshold)} up.`);
  // Rounding to float32 can reach 0 or 1, which no softmax means.
  const text = (share) => percent(Math.min(Math.max(share, 1e-9), 1 - 1e-9));
  return [
    h("div", said(about.image ? null : about.targets[0], String(prediction)), rule, warning),
    bars(
      "Probabilities",
      ranked.map((each) => ({ ...each, text: text(each.share) })),
    ),
  ];
}

function said(target, text) {
  return h(
    "div",
    h("p.muted", target ? `Predicted ${target}` : "Prediction"),
    h("p.prediction", text),
  );
}
