// Building elements. A child that is no element becomes a text node, so nothing is read as markup.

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
export function card(title, { hint, tools, kind } = {}, ...children) {
  const head = h("header", h("div", h("h2", title), hint ? h("p.muted", hint) : null), tools);
  return h(kind ? `section.card.${kind}` : "section.card", { "aria-label": title }, head, children);
}

export function button(selector, text, onclick, attributes = {}) {
  return h(`button${selector}`, { type: "button", onclick, ...attributes }, text);
}

/** A listener that ignores the second half of a double click, which lands on whatever came next. */
export const deliberate = (onclick) => (event) => event.detail > 1 || onclick(event);

/** A list of [name, value] pairs. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

/** The last line of a list that leaves some items out. */
export const andMore = (amount) =>
  amount > 0 && h("p.note", `and ${amount.toLocaleString("en")} more`);

/** What stands where there is nothing to show. */
export function empty(title, advice, command) {
  return h("div.empty", h("h2", title), h("p.muted", advice), command && h("code", command));
}

/** A drop-down list of [value, text] pairs. */
export function choice(label, options, chosen, onchoose) {
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onchoose(options[event.target.selectedIndex][0]) },
    options.map(([value, text]) => h("option", { selected: value === chosen }, text)),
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
