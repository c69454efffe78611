// Why a forest answered as it did: in sentences, as a path of conditions, and column by column.

import { largest, together, waterfall } from "../parts/charts.js";
import { card, choice, fill, h, sentences } from "../parts/dom.js";
import { cell, chance, count, number } from "../parts/format.js";
import { cellsOf, heatOf, isPhoto, pair, pictureOf } from "../parts/rows.js";
import { routesCard, summaryCard } from "./paths.js";

const COLUMNS_SHOWN = 10;

/** `ask` gets a new explanation, made with `options(row)`, which then comes to `show`. */
export function forestView(model, ask) {
  const [cards, routes] = [h("div.stack"), routesCard(model)];
  // A class is chosen for one row. For the next it would stand under another answer.
  let [target, chosenFor] = [null, null];

  function options(row) {
    const { classes } = model.about;
    if (classes && (JSON.stringify(row) !== chosenFor || !classes.includes(target))) target = null;
    return { target };
  }

  function targetChoice(row) {
    const { classes, targets } = model.about;
    const offered = (classes ?? targets).map((each) => [each, String(each)]);
    if (offered.length < 2) return null;
    const usual = offered.length > 2 ? "the prediction" : "the positive class";
    if (classes) offered.unshift([null, usual]);
    const onchoose = (chosen) => (([target, chosenFor] = [chosen, JSON.stringify(row)]), ask());
    return h("label.row", h("span.muted", "Explain"), choice("Explain", offered, target, onchoose));
  }

  function show({ explanation, row, predicted }) {
    const { about } = model;
    const heading = { hint: subject(about, explanation), tools: targetChoice(row) };
    const reasons = sentences(explanation.reasons);
    const chart = chartCard(about, explanation, row, predicted);
    fill(cards, card("Why", heading, reasons), summaryCard(explanation), chart);
    routes.show(explanation);
  }

  return { element: [cards, routes.element], options, show };
}

function subject({ classes }, { prediction, target, probability }) {
  const name = h("b", String(target));
  if (!classes) return ["What moves ", name, " most"];
  const other = target !== prediction && `, though the answer is ${prediction}`;
  return ["What gives ", name, ` its ${chance(probability)}`, other];
}

function chartCard(about, explanation, row, predicted) {
  const { attributions, baseline, output, probability, lesson_shift: shift } = explanation;
  const [exact, logarithms] = [explanation.method === "wavelet", explanation.scale === "log"];
  const [noun, part] = about.image ? ["picture", "pixel"] : ["row", "column"];
  const parts = about.image ? byPixel(attributions) : byColumn(about, attributions, row);
  const steps = waterfall(
    { name: `${exact ? "An average" : "A typical"} ${noun}`, amount: baseline },
    shift ? [...parts, { name: "Lessons", amount: shift }] : parts,
    {
      name: `This ${noun}`,
      amount: output,
      value: about.classes ? chance(probability) : undefined,
    },
    logarithms,
  );
  const sum = `${logarithms ? "multiply" : "add up"}, but for rounding`;
  const hint = [
    about.classes ? "The score for " : "The predicted ",
    h("b", String(explanation.target)),
    `. The parts ${exact ? sum : "are estimated by permutation"}.`,
  ];
  const title = `What each ${part} adds`;
  const pictures =
    about.image &&
    pair(
      [pictureOf(about.image, row), "What the model sees"],
      [heatOf(attributions, title), title],
    );
  const note = about.classes && h("p.note", scoreInWords(explanation, predicted));
  return card(title, { hint }, pictures, steps, note);
}

/** A score means nothing alone: the classes share out 100% by their scores. */
function scoreInWords({ target, output, probability }, { classes, probabilities: [shares] }) {
  const own = `A score of ${number(output)} gives ${target} ${chance(probability)}`;
  const others = classes
    .map((name, at) => ({ name, share: shares[at] }))
    .filter(({ name }) => name !== target);
  if (others.length < 2) return `${own}; zero would give it 50%.`;
  const { name, share } = others.reduce((best, each) => (each.share > best.share ? each : best));
  return `${own}. What counts is its lead over the others: ${name} scores ${share > probability ? "higher" : "next"}, and gets ${chance(share)}.`;
}

function byColumn(about, attributions, row) {
  const cells = cellsOf(about, row);
  const parts = about.columns.map((column, at) => ({
    name: column.name,
    value: isPhoto(column) ? undefined : cell(cells[at]),
    amount: attributions[column.name],
  }));
  return largest(parts, COLUMNS_SHOWN);
}

function byPixel(attributions) {
  return Object.entries({ up: 1, down: -1 }).map(([way, sign]) => {
    const amounts = attributions.flat().filter((each) => each * sign > 0);
    return together(`${count(amounts.length, "pixel")} ${way}`, amounts);
  });
}
