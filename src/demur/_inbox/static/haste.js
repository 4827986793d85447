// @ts-check
// The second half of a double click, or of a double press, must not act on what nobody has read.

const READING_MS = 400;

let shownAt = -Infinity;

export function noteShown() {
  shownAt = performance.now();
}

export const isHasty = () => performance.now() - shownAt < READING_MS;
