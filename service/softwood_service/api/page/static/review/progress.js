// How the model does on the items just labelled: before each was taught, and when it was logged.

import { card, facts, h, svg } from "../parts/dom.js";
import { number, percent } from "../parts/format.js";

const WINDOW = 20;
const FIRST = 5;
const [WIDTH, HEIGHT] = [300, 100];

/** Each of `labelled` is {item, label, predicted}. */
export function progressOf(about, labelled) {
  const hasClasses = about.task === "classification";
  const first = (value) => [value].flat()[0];
  const score = (said, label) =>
    hasClasses ? Number(String(said) === String(label)) : Math.abs(first(said) - first(label));
  const now = running(labelled.map(({ predicted, label }) => score(predicted, label)));
  const then = running(labelled.map(({ item, label }) => score(item.logged, label)));
  const mended = labelled.filter(({ item, label }) => !score(item.logged, label)).length;
  const write = hasClasses ? percent : number;
  const legend = (kind, text) => h("span.tag", h(`i.dot.${kind}`), text);
  const what = hasClasses ? "Right" : "Mean miss";
  const hint = `${what} on the last ${WINDOW} items, each before it was taught. The queue keeps picking what the model is least sure of, so everyday answers are better.`;
  return card(
    hasClasses ? "Accuracy as you label" : "Error as you label",
    { hint },
    now.length > FIRST &&
      chart({ then, now }, hasClasses ? 1 : Math.max(...now, ...then) || 1, write),
    facts([
      ["Labelled here", labelled.length.toLocaleString("en")],
      hasClasses && mended > 0 && ["Wrong answers put right", mended.toLocaleString("en")],
      now.length > 0 && [legend("now", "With your lessons"), write(now.at(-1))],
      now.length > 0 && [legend("then", "As first answered"), write(then.at(-1))],
    ]),
  );
}

function running(scores) {
  return scores.map((_, at) => {
    const recent = scores.slice(Math.max(0, at + 1 - WINDOW), at + 1);
    return recent.reduce((sum, each) => sum + each) / recent.length;
  });
}

/** The first few means are left out, being mostly chance. */
function chart(series, top, write) {
  const lines = Object.entries(series).map(([kind, all]) => {
    const values = all.slice(FIRST - 1);
    const points = values.map(
      (value, at) => `${(WIDTH * at) / (values.length - 1)},${HEIGHT * (1 - value / top)}`,
    );
    return svg(`polyline.${kind}`, { points: points.join(" ") });
  });
  const name = `From ${write(series.now[FIRST - 1])} to ${write(series.now.at(-1))}`;
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": name,
    },
    lines,
  );
  return h("div.trend", h("div.note", h("span", write(top)), h("span", write(0))), drawing);
}
