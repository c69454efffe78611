// A model's versions, what each round of retraining decided, and how to promote a staged version.

import { andMore, button, card, fill, h } from "../parts/dom.js";
import { count, sentence, when } from "../parts/format.js";
import { live } from "../state/live.js";
import { openVersion, roleOf } from "../views/heading.js";

const SHOWN = 12;
const STAGED =
  "A staged version answers only those who name it. To let it serve, run this beside the server:";

export function versionsCard(model) {
  const body = h("div.stack");
  const load = (signal) =>
    model.call("GET", "/rounds", { query: { limit: SHOWN }, signal, seconds: 30 });
  const stamp = () => {
    const { versions, staged, errors } = model.about;
    return JSON.stringify([versions, staged, errors, model.serving, model.doubts]);
  };
  const draw = (reply) => fill(body, listed(model, reply));
  return card("Versions", {}, live(model, [body], load, draw, { stamp }).notice, body);
}

function listed(model, { versions, promote }) {
  const line = ({ version, problem, retraining }) => {
    const role = problem ? "failed" : roleOf(model, version);
    const name = `Open version ${version}`;
    const open = button(".link", "Open", () => openVersion(model, version), name);
    return h(
      "li.row.apart",
      h("span.tag", h("b", `Version ${version}`), role && h(`span.badge.${role}`, role)),
      version === model.version ? h("span.note", "on show") : !problem && open,
      retraining && h("p.note", decision(retraining)),
      problem && h("p.problem", problem),
    );
  };
  return [
    h("ul.versions.ruled", versions.map(line)),
    andMore(model.about.versions.length - versions.length),
    promote && [h("p.note", STAGED), h("code.command", promote)],
  ];
}

function decision({ at, against, promoted, reason, outcomes, lessons }) {
  const data = `${count(outcomes, "outcome")} and ${count(lessons, "lesson")}`;
  const verdict = `${promoted ? "" : "not "}promoted over version ${against}`;
  return sentence(`retrained on ${when(at)} with ${data}, and ${verdict}: ${reason}`);
}
