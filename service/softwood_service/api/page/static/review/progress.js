// How the model does on the items just labelled: before each was taught, and when it was logged.

import { trend } from "../parts/charts.js";
import { card, facts, h } from "../parts/dom.js";
import { number, percent, whole } from "../parts/format.js";

const WINDOW = 20;
/** The chart starts at this many items, since the first few means are mostly chance. */
const FIRST = 5;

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

  function chart() {
    const line = (kind, means) =>
      means.slice(FIRST).map((y, x) => ({ kind, from: [x, means[x + FIRST - 1]], to: [x + 1, y] }));
    const top = hasClasses ? 1 : Math.max(...now, ...then) || 1;
    const axes = { xs: [0, now.length - FIRST], ys: [0, top], write };
    const name = `From ${write(now[FIRST - 1])} to ${write(now.at(-1))}`;
    return trend(name, [...line("then", then), ...line("now", now)], axes);
  }

  const legend = (kind, text) => h("span.tag", h(`i.dot.${kind}`), text);
  const hint = `${hasClasses ? "Right" : "Mean miss"} on the last ${WINDOW} items, each before it was taught. The queue keeps picking what the model is least sure of, so everyday answers are better.`;
  return card(
    hasClasses ? "Accuracy as you label" : "Error as you label",
    { hint },
    now.length > FIRST && chart(),
    facts([
      ["Labelled here", whole(labelled.length)],
      hasClasses && mended > 0 && ["Wrong answers put right", whole(mended)],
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
