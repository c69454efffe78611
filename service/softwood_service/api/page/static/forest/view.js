// Why a forest answered as it did: what each column added, and the way through a tree.

import { button, card, choice, fill, h } from "../dom.js";
import { cell, count, number } from "../format.js";
import { cellsOf, heatOf, pictureOf } from "../rows.js";
import { route } from "./route.js";
import { waterfall } from "./waterfall.js";

const COLUMNS_SHOWN = 10;

/** `ask` gets a new explanation, made with `options()`, which then comes to `show`. */
export function forestView(model, ask) {
  const { about } = model;
  const names = about.classes ?? about.targets;
  const [hint, chart, way, trees] = [h("span"), h("div"), h("div"), h("div.segments")];
  let [target, rank] = [null, 0];

  const own = names.map((each) => [each, String(each)]);
  const options = about.classes
    ? [[null, names.length > 2 ? "the prediction" : "the positive class"], ...own]
    : own;
  const onchoose = (chosen) => ((target = chosen), ask());
  const tools =
    names.length > 1 && h("label.inline", "Explain", choice("Explain", options, null, onchoose));

  function show(explanation, row) {
    const { baseline, output, method, paths } = explanation;
    const exact = method === "wavelet";
    const noun = about.image ? "picture" : "row";
    const subject = h("b", String(explanation.target));
    const words = about.classes
      ? ["The score for ", subject, ": above zero speaks for it."]
      : [`How this ${noun} moves `, subject, "."];
    fill(
      hint,
      words,
      exact ? " The parts add up exactly." : " The parts are estimated by permutation.",
    );
    const start = { name: `${exact ? "An average" : "A typical"} ${noun}`, amount: baseline };
    const parts = about.image ? byPixel(explanation) : byColumn(about, explanation, row);
    const steps = waterfall(start, [...parts, ...remainder(explanation)], {
      name: `This ${noun}`,
      amount: output,
    });
    fill(
      chart,
      about.image ? h("div.beside", pictures(about.image, explanation, row), steps) : steps,
    );
    showPath(paths, Math.min(rank, paths.length - 1), explanation.target);
  }

  function showPath(paths, chosen, subject) {
    const focused = trees.contains(document.activeElement);
    const buttons = paths.map(({ tree }, at) =>
      button("", `Tree ${tree}`, () => showPath(paths, (rank = at), subject), {
        "aria-pressed": String(at === chosen),
      }),
    );
    fill(trees, buttons);
    if (focused) buttons[chosen].focus();
    const { value } = paths[chosen];
    fill(
      way,
      route(
        paths[chosen],
        about.classes
          ? `a score of ${number(value)} for ${subject}`
          : `${subject} = ${number(value)}`,
      ),
    );
  }

  const element = [
    card("Why", { hint, tools }, chart),
    card(
      "The way through a tree",
      { hint: "The likeliest route in the trees that count most here", tools: trees },
      way,
    ),
  ];
  return { element, options: () => ({ target }), show };
}

function byColumn(about, { attributions }, row) {
  const cells = cellsOf(about, row);
  const parts = about.columns
    .map(({ name }, at) => ({ name, value: cell(cells[at]), amount: attributions[name] }))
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

function remainder({ remainder: amount, method }) {
  return method === "wavelet" ? [] : [{ name: "Remainder", amount }];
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
