// @ts-check
// The question before a step that costs something.

import { $, dialog } from "./dom.js";
import { isHasty, noteShown } from "./haste.js";

/** Resolve to whether the person said yes. */
export function confirmed({ title, cost, note, yes }) {
  $("confirm-title").textContent = title;
  $("cost").textContent = cost;
  $("confirm-note").textContent = note;
  $("confirm-yes").textContent = yes;
  dialog("confirm").showModal();
  noteShown();
  return new Promise((resolve) => {
    const answer = (isYes) => {
      dialog("confirm").close();
      resolve(isYes);
    };
    $("confirm-yes").onclick = () => isHasty() || answer(true);
    $("confirm-no").onclick = dialog("confirm").oncancel = () => answer(false);
  });
}

$("confirm").onkeydown = (event) => {
  if (event.repeat) event.preventDefault();
};
