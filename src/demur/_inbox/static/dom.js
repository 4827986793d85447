// @ts-check
// Small helpers for the page. Users' text goes into it only as text nodes.

export const $ = (id) => document.getElementById(id);
export const input = (id) => /** @type {HTMLInputElement} */ ($(id));
export const dialog = (id) => /** @type {HTMLDialogElement} */ ($(id));
export const thousands = (n) => n.toLocaleString("en");
export const counted = (n, noun) => `${thousands(n)} ${noun}${n === 1 ? "" : "s"}`;
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const inWords = (label) => label || "cannot tell";
export const votesInWords = (votes) => votes.map(({ by, label }) => `${by || "No name"}: ${inWords(label)}`).join("; ");

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Show what went wrong, or with "" that nothing is wrong any more. */
export function say(trouble) {
  $("trouble").textContent = trouble;
  $("trouble").hidden = !trouble;
}
