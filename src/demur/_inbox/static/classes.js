// @ts-check
// The state's class list, and the classes that fit what someone has typed.

import { ask, setState } from "./server.js";

const MOST_MATCHES = 8;
const [EXACT, SAME_WORDS, SAME_LETTERS, SAME_START, ELSEWHERE] = [0, 1, 2, 3, 4];

export const classes = { names: [], areFree: false };

export async function refreshClasses() {
  const reply = await ask("classes");
  setState(reply.state);
  classes.names = reply.classes;
  classes.areFree = reply.free;
}

// A hyphen parts words, but a sign before a number is part of it.
const wordsOf = (text) =>
  text
    .normalize("NFKC")
    .toLowerCase()
    .split(/(?:[\s_]|(?<=\S)-|-(?!\d))+/)
    .filter(Boolean);

function rankOf(name, typed) {
  if (name === typed) return EXACT;
  const words = wordsOf(typed);
  const own = wordsOf(name);
  if (!words.length) return name.includes(typed) ? ELSEWHERE : null;
  if (own.join(" ") === words.join(" ")) return SAME_WORDS;
  if (own.join("") === words.join("")) return SAME_LETTERS;
  if (own.join("").startsWith(words.join(""))) return SAME_START;
  return words.every((word) => own.join("").includes(word)) ? ELSEWHERE : null;
}

/** Return the labels to offer for a text, best first. Enter takes the first. */
export function matchesFor(typed) {
  if (!typed) return [];
  const found = classes.names
    .map((name) => ({ label: name, words: name, rank: rankOf(name, typed) }))
    .filter(({ rank }) => rank !== null)
    .sort((a, b) => a.rank - b.rank || a.label.length - b.label.length)
    .slice(0, MOST_MATCHES);
  const best = found[0]?.rank ?? ELSEWHERE;
  if (classes.areFree) return best === EXACT ? found : [{ label: typed, words: `Use “${typed}”` }, ...found];
  if (best <= SAME_WORDS) return found;
  const own = { label: typed, words: `Add the new class “${typed}”` };
  // 7 is not short for 70.
  const isOtherNumber = (name) => Number.isFinite(Number(name)) && Number(name) !== Number(typed);
  const wouldMisread = Number.isFinite(Number(typed)) && found.length && isOtherNumber(found[0].label);
  return wouldMisread ? [own, ...found] : [...found, own];
}
