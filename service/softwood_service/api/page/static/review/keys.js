// What each key means in Review. Any text goes to the field, with or without a slash before it.

/** How long D and U wait, to see whether they begin a word. */
const WORD_MILLISECONDS = 450;

/** A listener for `keydown`. `offered` is from `choices`, and the rest are the view's verbs. */
export function keyListener(offered, { hasItem, type, clear, dismiss, undo }) {
  let [letters, timer] = ["", null];

  // Where a class is called D or U, that letter finds it.
  const isCommand = (text) => /^[du]+$/i.test(text) && !offered.isName(text);

  function runLetters() {
    clearTimeout(timer);
    for (const letter of letters.toLowerCase()) (letter === "d" ? dismiss : undo)();
    letters = "";
  }

  /** Says whether it took the key. */
  function take(event) {
    const { key, target, repeat } = event;
    const isText = key.length === 1 && !offered.fields.includes(target);
    if (letters && key !== "Shift" && !/^[\p{L} ]$/u.test(key)) {
      runLetters(); // The key itself is dropped, since the next item has not been read.
    } else if (repeat && (isText || key === "Enter")) {
      return true;
    } else if (isText && isCommand(letters + key) && !offered.fields[0].value) {
      letters += key;
      clearTimeout(timer);
      timer = setTimeout(runLetters, WORD_MILLISECONDS);
    } else if (!hasItem()) {
      letters = "";
      return false;
    } else if (key === "Escape") {
      clear();
    } else if (key === "Enter") {
      offered.enter();
    } else if (!offered.onkey(event)) {
      if (!isText || (key === " " && !letters)) return false;
      type(key === "/" ? "" : letters + key);
      letters = "";
    }
    return true;
  }

  return (event) => {
    const { key, target, ctrlKey, metaKey, altKey, isComposing } = event;
    if (ctrlKey || metaKey || altKey || isComposing || target.closest("select, dialog")) return;
    // Enter on a button means that button. On this view's own tab it has nothing else to do.
    if (key === "Enter" && target.closest("button, a:not(.tabs [aria-current])")) return;
    if (take(event)) event.preventDefault();
  };
}
