// A model's classes: renaming, merging and retiring them, and undoing any of that.

import { byName, liveClasses, settleLabel } from "../inputs/labels.js";
import { tag } from "../parts/colours.js";
import { ask } from "../parts/dialog.js";
import { button, card, deliberate, h, refill } from "../parts/dom.js";
import { count } from "../parts/format.js";
import { PATIENT } from "../state/api.js";
import { action } from "../state/live.js";

/** `show(labels)` takes the number of examples with each label. */
export function classesCard(model) {
  const [list, writing] = [h("ul.classes"), action()];
  const change = (json) => model.write("POST", "/classes", { json, seconds: PATIENT });
  const verb = (text, name, job) =>
    button(
      ".link",
      text,
      deliberate(() => writing.run(() => job(name))),
      { "aria-label": `${text} ${name}` },
    );

  async function rename(old) {
    const others = liveClasses(model.about).filter((each) => each !== old);
    const name = h("input", {
      id: "class-name",
      list: "class-names",
      required: true,
      autocomplete: "off",
    });
    const body = [
      h("p.muted", "Give a new name, or the name of another class to merge this one into it."),
      h("label", { for: name.id }, "Name"),
      name,
      h(
        "datalist",
        { id: "class-names" },
        others.map((value) => h("option", { value: String(value) })),
      ),
    ];
    if (!(await ask(`Rename or merge “${old}”`, body, [[true, "Continue", ".primary"]]))) return;
    const typed = name.value.trim();
    if (model.about.renamed[typed] === old) return renameBack(typed, old);
    const given = await settleLabel(model.about, typed, others);
    if (!given || given.label === String(old)) return;
    const merging = h(
      "p.muted",
      `All that is now “${old}” will be answered as “${given.label}”. Restore undoes it.`,
    );
    if (
      given.isNew ||
      (await ask(`Merge “${old}” into “${given.label}”?`, merging, [[true, "Merge", ".primary"]]))
    )
      await change({ rename: { [old]: given.label } });
  }

  async function retire(name) {
    const words = h(
      "p.muted",
      "The model will stop answering it. Its examples are kept, and Restore brings it back.",
    );
    if (await ask(`Retire “${name}”?`, words, [[true, "Retire", ".primary.danger"]]))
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
    return renameBack(former, now, () => ask("One class or two?", h("p.muted", words), answers));
  }

  function show(labels) {
    const { about } = model;
    const counts = new Map(labels.map(({ label, examples }) => [label, examples]));
    const line = (name, note, ...verbs) =>
      h("li", tag(about, name), h("span.note", note), h("span", verbs));
    refill(
      list,
      liveClasses(about)
        .toSorted(byName)
        .map((name) =>
          line(
            name,
            counts.has(name) && count(counts.get(name), "lesson"),
            verb("Rename", name, rename),
            verb("Retire", name, retire),
          ),
        ),
      about.retired.map((name) => line(name, "retired", verb("Restore", name, restore))),
      Object.entries(about.renamed).map(([old, now]) =>
        line(old, `now ${now}`, verb("Restore", old, unrename)),
      ),
    );
    element.hidden = !list.hasChildNodes();
  }

  const hint = "A change holds for trained and taught examples, and for later versions.";
  const element = card("Classes", { hint }, writing.notice, list);
  element.hidden = true;
  return { element, show };
}
