// Building elements. A child that is no element becomes a text node, so nothing is read as markup.

import { whole } from "./format.js";

const LISTENERS = ["onchange", "onclick", "oninput", "onkeydown", "onsubmit", "ontoggle"];
/** The user sets the first, and `keepFocus` the second. */
const NOT_PATCHED = ["open", "tabindex"];

/**
 * `h("button.primary", {onclick}, "Teach")`. The attributes are optional; among them `--name` is a
 * CSS property, and `key` is for `fill`. Children may be nested lists; null and false are left out.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/**
 * Make an element's children like these, changing only what differs. So news from the server takes
 * away no focus, selection, open list or half-made click. A child that is there already stands in
 * for a new one of the same tag and `key`: to show an element that you hold, use `replaceChildren`.
 */
export function fill(element, ...children) {
  const spare = [...element.childNodes];
  const wanted = nodesOf(children).map((fresh) => {
    const at = spare.findIndex((old) => old.nodeName === fresh.nodeName && old.key === fresh.key);
    return at < 0 ? fresh : patched(spare.splice(at, 1)[0], fresh);
  });
  for (const old of spare) old.remove();
  for (const [at, node] of wanted.entries())
    if (element.childNodes[at] !== node) element.insertBefore(node, element.childNodes[at] ?? null);
  return element;
}

function patched(old, fresh) {
  if (old instanceof HTMLCanvasElement) return old; // Its key stands for its pixels.
  if (old instanceof Text)
    return old.data === fresh.data ? old : Object.assign(old, { data: fresh.data });
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    // The page's policy refuses a style that is set as an attribute.
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value !== null) old.setAttribute(name, value);
    else if (!NOT_PATCHED.includes(name)) old.removeAttribute(name);
  }
  for (const name of LISTENERS) old[name] = fresh[name];
  // Once the user has chosen from a list, its options' attributes no longer say what is chosen.
  const { selectedIndex } = fresh;
  fill(old, ...fresh.childNodes);
  if (old.selectedIndex !== selectedIndex) old.selectedIndex = selectedIndex;
  return old;
}

/** When the focused element is removed or hidden, give the focus to what was around it. */
export function keepFocus(main) {
  let path = [];
  document.addEventListener("focusin", (event) => {
    if (!event.target.closest("dialog")) path = [...event.composedPath().slice(0, -4), main];
  });
  const isUsable = (element) => element.checkVisibility() && !element.closest("[inert]");
  const rescue = () => {
    const active = document.activeElement;
    if (!path.length || isUsable(path[0]) || (active !== document.body && isUsable(active))) return;
    const around = path.find((each) => each.matches("main, main *") && isUsable(each));
    if (around.tabIndex < 0) around.tabIndex = -1;
    around.focus({ preventScroll: true });
  };
  const changes = { subtree: true, childList: true, attributeFilter: ["hidden", "inert", "open"] };
  new MutationObserver(rescue).observe(document.body, changes);
}

/** A titled panel, with `tools` at the end of the title's line. */
export function card(title, { hint, tools, kind = "" }, ...children) {
  const head = h("header.row.apart", h("div", h("h2", title), hint && h("p.note", hint)), tools);
  return h(`section.card.stack${kind}`, { "aria-label": title }, head, children);
}

/** A panel that is closed until its title is clicked. */
export const folded = (title, ...children) =>
  h("details.card", h("summary", title), h("div.stack", children));

/** It ignores the second half of a double click, which lands on whatever came next. */
export function button(selector, text, onclick, name) {
  const once = (event) => event.detail > 1 || onclick(event);
  return h(`button${selector}`, { type: "button", onclick: once, "aria-label": name }, text);
}

/** A button that is meant to be clicked again and again. */
export const repeatButton = (text, name, onclick) =>
  h("button", { type: "button", onclick, "aria-label": name, title: name }, text);

/** A field under its title. */
export function labelled(title, field) {
  field.ariaLabel = title; // or a list's options would be part of its name
  return h("label.labelled", h("span.note", title), field);
}

export const checkbox = (text, attributes) =>
  h("label.check", h("input", { type: "checkbox", ...attributes }), text);

/** A drop-down list of [value, text] pairs. */
export function choice(label, options, chosen, onchoose) {
  const onchange = ({ target }) => onchoose(options[target.selectedIndex][0]);
  const items = options.map(([value, text]) => h("option", { selected: value === chosen }, text));
  return h("select", { "aria-label": label, onchange }, items);
}

export function datalist(id, values) {
  const options = values.map((value) => h("option", { value: String(value) }));
  return h("datalist", { id }, options);
}

/** A list of [name, value] pairs, of which false ones are left out. */
export function facts(pairs, selector = "dl.facts.ruled") {
  const line = ([name, value]) => h("div", h("dt.muted", name), h("dd", value));
  return h(selector, pairs.filter(Boolean).map(line));
}

/** The reasons for an answer. */
export function sentences(reasons) {
  if (!reasons.length) return h("p.muted", "No column moves this answer far from the usual one.");
  const items = reasons.map((each) => h("li", each));
  return h("ul.sentences", items);
}

/** The last line of a list that leaves some items out. */
export const andMore = (amount) => amount > 0 && h("p.note", `and ${whole(amount)} more`);

/** What stands where there is nothing to show. */
export function empty(title, advice, command) {
  return h(
    "div.empty",
    h("h2", title),
    h("p.muted", advice),
    command && h("code.command", command),
  );
}

function build(element, classes, rest) {
  const attributes = rest[0] && Object.getPrototypeOf(rest[0]) === Object.prototype && rest.shift();
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes || {})) {
    if (!isGiven(value)) continue;
    // A listener that gave back false would cancel its event.
    if (LISTENERS.includes(name)) element[name] = (event) => void value(event);
    else if (name === "key") element.key = value;
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of nodesOf(rest)) element.append(child);
  return element;
}

const isGiven = (value) => value !== null && value !== undefined && value !== false;

function nodesOf(children) {
  const given = children.flat(Infinity).filter(isGiven);
  return given.map((child) => (child instanceof Node ? child : new Text(child)));
}
