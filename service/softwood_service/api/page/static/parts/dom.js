// Building elements. A child that is no element becomes a text node, so nothing is read as markup.

import { whole } from "./format.js";

/**
 * `h("button.primary", {onclick}, "Teach")`. The attributes are optional; among them `onEVENT` is a
 * listener and `--name` a CSS property. Children may be nested lists; null and false are left out.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/** Replace an element's children. */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (isGiven(child)) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** The same, but if the focus was inside, it goes to the element that takes that one's place. */
export function refill(element, ...children) {
  const controls = () => [...element.querySelectorAll("a, button, input, select, [tabindex]")];
  const at = controls().indexOf(document.activeElement);
  fill(element, children);
  if (at >= 0) (controls()[at] ?? controls().at(-1))?.focus({ preventScroll: true });
  return element;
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
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

const isGiven = (value) => value !== null && value !== undefined && value !== false;
