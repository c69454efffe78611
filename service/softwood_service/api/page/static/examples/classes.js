// A model's classes: renaming, merging and retiring them, and undoing any of that.

import { byName, liveClasses, settleLabel } from "../inputs/labels.js";
import { tag } from "../parts/colours.js";
import { ask, confirm } from "../parts/dialog.js";
import { button, card, datalist, fill, h, labelled } from "../parts/dom.js";
import { count } from "../parts/format.js";
import { PATIENT } from "../state/api.js";
import { action } from "../state/live.js";

/** `show(labels)` takes the number of examples with each label. */
export function classesCard(model) {
  const [list, writing] = [h("ul.classes.ruled"), action({ inTurn: true })];
  const change = (json) => model.write("POST", "/classes", { json, seconds: PATIENT });
  const verb = (text, name, job) =>
    button(".link", text, () => writing.run(() => job(name)), `${text} ${name}`);

  async function rename(old) {
    const others = liveClasses(model.about).filter((each) => each !== old);
    const name = h("input", { list: "class-names", required: true, autocomplete: "off" });
    const advice = "Give a new name, or the name of another class to merge this one into it.";
    const body = [advice, labelled("Name", name), datalist("class-names", others)];
    if (!(await confirm(`Rename or merge “${old}”`, body, "Continue"))) return;
    const typed = name.value.trim();
    if (model.about.renamed[typed] === old) return renameBack(typed, old);
    const given = await settleLabel(model.about, typed, others);
    if (!given || given.label === String(old)) return;
    const merging = `All that is now “${old}” will be answered as “${given.label}”. Restore undoes it.`;
    if (given.isNew || (await confirm(`Merge “${old}” into “${given.label}”?`, merging, "Merge")))
      await change({ rename: { [old]: given.label } });
  }

  async function retire(name) {
    const words = "It will not be answered. Its examples are kept, and Restore brings it back.";
    if (await confirm(`Retire “${name}”?`, words, "Retire", ".danger"))
      await change({ retire: [name] });
  }

  const restore = (name) => change({ restore: [name] });

  /** What was taught as `now` stays a class when the former name comes back, unless `joins`. */
  async function renameBack(former, now, joins = async () => true) {
    const { classes } = await restore(former);
    if (classes.includes(now) && (await joins())) await change({ rename: { [now]: former } });
  }

  function unrename(former) {
    const now = model.about.renamed[former];
    const words = `“${former}” is back. But “${now}” has examples of its own, and so is still a class.`;
    const answers = [
      [false, "Keep two classes"],
      [true, `Call them all “${former}”`],
    ];
    return renameBack(former, now, () => ask("One class or two?", words, answers));
  }

  function show(labels) {
    const { about } = model;
    const counts = new Map(labels.map(({ label, examples }) => [label, examples]));
    const line = (name, note, ...verbs) =>
      h("li.row", { key: name }, tag(about, name), h("span.note", note), h("span", verbs));
    const inUse = (name) => {
      const lessons = counts.has(name) && count(counts.get(name), "lesson");
      return line(name, lessons, verb("Rename", name, rename), verb("Retire", name, retire));
    };
    const retired = (name) => line(name, "retired", verb("Restore", name, restore));
    const former = ([old, now]) => line(old, `now ${now}`, verb("Restore", old, unrename));
    fill(
      list,
      liveClasses(about).toSorted(byName).map(inUse),
      about.retired.map(retired),
      Object.entries(about.renamed).map(former),
    );
    element.hidden = !list.hasChildNodes();
  }

  const hint = "A change holds for trained and taught examples, and for later versions.";
  const element = card("Classes", { hint }, writing.notice, list);
  element.hidden = true;
  return { element, show };
}
