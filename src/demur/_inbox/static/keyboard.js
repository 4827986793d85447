// @ts-check
// What each key does while a row is shown.

import { $ } from "./dom.js";
import { editAnswer, offerToGiveUp, pick, shown, skip, undo } from "./labelling.js";
import { openSearch, takesKey } from "./search.js";

const ACTIONS = {
  ArrowLeft: undo,
  Backspace: undo,
  ArrowRight: skip,
  "?": offerToGiveUp,
  "=": editAnswer,
  "/": () => openSearch(),
};

function actionOf(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return event.key === "z" && !event.altKey ? undo : null;
  if (event.key === "Enter" && event.target.closest("a, button")) return null;
  const choice = shown?.choices.find(({ key }) => key === event.key);
  return choice ? () => pick(choice.label) : ACTIONS[event.key];
}

export function onKey(event) {
  const isElsewhere = $("pages").hidden || $("label-page").hidden || document.querySelector("dialog[open]");
  if (isElsewhere || takesKey(event)) return;
  const action = actionOf(event);
  if (action) {
    event.preventDefault();
    // A key that is held down must not label rows that nobody has read.
    if (!event.repeat) action();
  } else if (shown && !(event.ctrlKey || event.metaKey) && /^\S$/u.test(event.key)) {
    $("search").focus();
  }
}
