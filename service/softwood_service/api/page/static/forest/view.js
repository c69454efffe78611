// Why a forest answered as it did: in sentences, as a path of conditions, and column by column.

import { button, card, choice, fill, h, refill } from "../parts/dom.js";
import { cell, chance, count, number, percent } from "../parts/format.js";
import { cellsOf, heatOf, isPhoto, pictureOf } from "../parts/rows.js";
import { route } from "./route.js";
import { summaryCard } from "./summary.js";
import { waterfall } from "./waterfall.js";

const COLUMNS_SHOWN = 10;

/** `ask` gets a new explanation, made with `options(row)`, which then comes to `show`. */
export function forestView(model, ask) {
  const [cards, way, trees] = [h("div.cards"), h("div"), h("div.segments")];
  const hint = h(
    "p.note",
    "The likeliest route in the trees that add most to this answer. One tree says little of the whole.",
  );
  const routes = h(
    "details.card",
    h("summary", "The way through single trees"),
    h("div.stack", hint, trees, way),
  );
  // A class is chosen for one row. For the next it would stand under another answer.
  let [target, chosenFor, rank] = [null, null, 0];

  function options(row) {
    const { classes } = model.about;
    if (classes && (JSON.stringify(row) !== chosenFor || !classes.includes(target))) target = null;
    return { target };
  }

  function targetChoice(row) {
    const { classes, targets } = model.about;
    const own = (classes ?? targets).map((each) => [each, String(each)]);
    const usual = [null, own.length > 2 ? "the prediction" : "the positive class"];
    const onchoose = (chosen) => (([target, chosenFor] = [chosen, JSON.stringify(row)]), ask());
    return (
      own.length > 1 &&
      h(
        "label.inline",
        "Explain",
        choice("Explain", classes ? [usual, ...own] : own, target, onchoose),
      )
    );
  }

  function show({ explanation, row, predicted }) {
    const { about } = model;
    const { reasons = [], paths } = explanation;
    const sentences = reasons.length
      ? h(
          "ul.sentences",
          reasons.map((each) => h("li", each)),
        )
      : h("p.muted", "No column moves this answer far from the usual one.");
    refill(
      cards,
      card("Why", { hint: subject(about, explanation), tools: targetChoice(row) }, sentences),
      summaryCard(explanation),
      chartCard(about, explanation, row, predicted),
    );
    routes.hidden = !paths.length;
    if (paths.length) showPath(explanation, Math.min(rank, paths.length - 1));
  }

  function showPath(explanation, chosen) {
    const { paths, scale, target: name } = explanation;
    const buttons = paths.map(({ tree }, at) =>
      button("", `Tree ${tree}`, () => showPath(explanation, (rank = at)), {
        "aria-pressed": String(at === chosen),
      }),
    );
    refill(trees, buttons);
    const { adds } = paths[chosen];
    const what = model.about.classes ? `the score for ${name}` : name;
    const amount = scale === "log" ? percent(Math.abs(Math.expm1(adds))) : number(Math.abs(adds));
    fill(
      way,
      route(paths[chosen], `This tree ${adds < 0 ? "lowers" : "raises"} ${what} by ${amount}.`),
    );
  }

  return { element: [cards, routes], options, show };
}

function subject({ classes }, { prediction, target, probability }) {
  const name = h("b", String(target));
  if (!classes) return ["What moves ", name, " most"];
  const other = target !== prediction && `, though the answer is ${prediction}`;
  return ["What gives ", name, ` its ${chance(probability)}`, other];
}

function chartCard(about, explanation, row, predicted) {
  const {
    baseline,
    baseline_answer: usual,
    output,
    method,
    probability,
    scale,
    target,
  } = explanation;
  const exact = method === "wavelet";
  const noun = about.image ? "picture" : "row";
  // A score is no probability, so each end says which one it stands for.
  const meaning = (share) => (about.classes ? chance(share) : undefined);
  const steps = waterfall(
    {
      name: `${exact ? "An average" : "A typical"} ${noun}`,
      amount: baseline,
      value: meaning(usual),
    },
    [
      ...(about.image ? byPixel(explanation) : byColumn(about, explanation, row)),
      ...remainder(explanation),
    ],
    { name: `This ${noun}`, amount: output, value: meaning(probability) },
    scale === "log",
  );
  const sum = scale === "log" ? "multiply" : "add up";
  const hint = [
    about.classes ? "The score for " : "The predicted ",
    h("b", String(target)),
    exact ? `. The parts ${sum}, but for rounding.` : ". The parts are estimated by permutation.",
  ];
  return card(
    `What each ${about.image ? "pixel" : "column"} adds`,
    { hint },
    about.image ? h("div.beside", pictures(about.image, explanation, row), steps) : steps,
    about.classes && h("p.note", bridge(explanation, predicted)),
  );
}

/** A score means nothing alone: the classes share out 100% by their scores. */
function bridge({ target, output, probability }, { classes, probabilities: [shares] }) {
  const own = `A score of ${number(output)} gives ${target} ${chance(probability)}`;
  const others = classes
    .map((name, at) => ({ name, share: shares[at] }))
    .filter(({ name }) => name !== target);
  if (others.length < 2) return `${own}; zero would give it 50%.`;
  const { name, share } = others.reduce((best, each) => (each.share > best.share ? each : best));
  return `${own}. What counts is its lead over the others: ${name} scores ${share > probability ? "higher" : "next"}, and gets ${chance(share)}.`;
}

function byColumn(about, { attributions }, row) {
  const cells = cellsOf(about, row);
  const parts = about.columns
    .map((column, at) => ({
      name: column.name,
      value: isPhoto(column) ? undefined : cell(cells[at]),
      amount: attributions[column.name],
    }))
    .sort((one, other) => Math.abs(other.amount) - Math.abs(one.amount));
  const rest = parts.splice(parts.length > COLUMNS_SHOWN ? COLUMNS_SHOWN - 1 : COLUMNS_SHOWN);
  return rest.length
    ? [
        ...parts,
        together(
          count(rest.length, "other column"),
          rest.map(({ amount }) => amount),
        ),
      ]
    : parts;
}

function byPixel({ attributions }) {
  const amounts = attributions.flat();
  const [up, down] = [amounts.filter((each) => each > 0), amounts.filter((each) => each < 0)];
  return [
    together(`${count(up.length, "pixel")} up`, up),
    together(`${count(down.length, "pixel")} down`, down),
  ];
}

/** Without lessons, it is only rounding. */
function remainder({ lesson_shift: amount }) {
  return amount ? [{ name: "Lessons", amount }] : [];
}

const together = (name, amounts) => ({
  name,
  amount: amounts.reduce((sum, each) => sum + each, 0),
});

function pictures(image, { attributions }, row) {
  return h(
    "div.pair",
    h("figure", pictureOf(image, row), h("figcaption", "What the model sees")),
    h(
      "figure",
      heatOf(attributions, "What each pixel adds"),
      h("figcaption", "What each pixel adds"),
    ),
  );
}
