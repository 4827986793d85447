// @ts-check
// The box in which a label is typed, and the list of its matches.

import { classes, matchesFor, refreshClasses } from "./classes.js";
import { $, element, input, say } from "./dom.js";

const MOST_LINES = 10;
const box = input("search");

let matches = [];
let highlighted = 0;
let wasEmptied = false;
let choose = (_label) => {};

/** Whether the keys are the box's. Once its text is deleted, they are the page's again. */
export function takesKey(event) {
  return event.target === box && (!wasEmptied || ["Backspace", "Enter"].includes(event.key));
}

export function openSearch(text = "") {
  box.value = text;
  wasEmptied = false;
  box.focus();
  search();
}

export function clearSearch() {
  box.value = "";
  wasEmptied = false;
  search();
  $("card").focus({ preventScroll: true });
}

function search() {
  matches = matchesFor(box.value.trim());
  const nLines = box.value.split("\n").reduce((sum, line) => sum + Math.ceil((line.length || 1) / 36), 0);
  box.setAttribute("rows", String(Math.min(nLines, MOST_LINES)));
  highlight(0);
}

function highlight(place) {
  highlighted = (place + matches.length) % (matches.length || 1);
  const options = matches.map((match, at) =>
    element(
      "li",
      { id: `match-${at}`, role: "option", ariaSelected: at === highlighted, onclick: () => choose(match.label) },
      match.words,
    ),
  );
  $("matches").replaceChildren(...options);
  $("matches").hidden = !matches.length;
  box.ariaExpanded = String(matches.length > 0);
  box.setAttribute("aria-activedescendant", matches.length ? `match-${highlighted}` : "");
}

function onKey(event) {
  const isLineBreak = event.key === "Enter" && event.shiftKey && classes.areFree;
  const movesCaret = event.key.startsWith("Arrow") && box.getAttribute("rows") !== "1";
  if (event.isComposing || isLineBreak || movesCaret) return;
  const actions = {
    Enter: () => !event.repeat && matches.length && choose(matches[highlighted].label),
    ArrowDown: () => highlight(highlighted + 1),
    ArrowUp: () => highlight(highlighted - 1),
    Escape: clearSearch,
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  actions[event.key]();
}

// A colleague may just have added the class that is looked for.
async function catchUp() {
  const before = classes.names.join("\0");
  await refreshClasses().catch((error) => say(error.message));
  if (classes.names.join("\0") !== before) search();
}

export function startSearch(onChoice) {
  choose = onChoice;
  box.onkeydown = onKey;
  box.onfocus = catchUp;
  box.onpointerdown = () => (wasEmptied = false);
  box.oninput = () => {
    wasEmptied = !box.value;
    search();
  };
}
