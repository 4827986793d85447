// @ts-check
// The rows that this page holds, and all that changes them: a label, an undo, a skip, a correction.

import { drawCard } from "./card.js";
import { classes, refreshClasses } from "./classes.js";
import { confirmed } from "./confirm.js";
import { $, input, inWords, say } from "./dom.js";
import { isHasty, noteShown } from "./haste.js";
import { store } from "./outbox.js";
import { drawDisputeCount, drawProgress, drawRest } from "./progress.js";
import { clearSearch, openSearch } from "./search.js";
import { ask } from "./server.js";

const LONGEST_ECHO = 80; // characters of a label that was saved

export let shown = null;
let hand = []; // the first is shown
let correcting = null; // an earlier row, which is shown in its place
let returnTo = ""; // the list from which that was opened
let skipped = [];
let given = []; // what can be undone
let progress = null;
let nDisputes = 0;
let needsSomeoneElse = false;
/** @type {Promise<boolean> | null} */
let saving = null;
let isUndoing = false;
let turn = Promise.resolve();

// Whatever changes the hand takes its turn, so that no late reply undoes a newer one.
function inTurn(work) {
  turn = turn.then(work).catch((error) => say(error.message));
  return turn;
}

async function fetchRows() {
  const reply = await ask("next", { in_hand: hand.map((row) => row.stream_row), skipped });
  hand = [...hand.filter((row) => reply.kept.includes(row.stream_row)), ...reply.rows];
  ({ progress, disputes: nDisputes, needs_someone_else: needsSomeoneElse } = reply);
  draw();
}

export const refill = () => inTurn(fetchRows);

/** Give the label of a key or a button, unless the row has only just appeared. */
export function pick(text) {
  if (!isHasty()) label(text);
}

export async function label(text) {
  const row = shown;
  if (!row || saving || isUndoing) return;
  const isNewClass = Boolean(text) && !classes.areFree && !classes.names.includes(text);
  if (isNewClass && !(await isMeantAsClass(text))) return;
  if (row !== shown || saving) return;
  say("");
  saving = save(row, text, isNewClass);
  input("undo").disabled = false;
  await saving;
  saving = null;
  refill();
}

async function isMeantAsClass(text) {
  await refreshClasses();
  if (classes.names.includes(text)) return true; // a colleague has added it
  return confirmed({
    title: `Add the class “${text}”?`,
    cost: "It is none of the classes so far. Everyone who labels here will be offered it.",
    note: "If it is a slip, go back and choose a class from the list.",
    yes: "Add it",
  });
}

/** Store a vote and move on. Resolve to whether it was stored. */
async function save(row, text, isNewClass) {
  const vote = { row: row.stream_row, label: text, is_new_class: isNewClass, revision: row.revision };
  const reply = await store(vote).catch((error) => say(`Your label was not saved. ${error.message}`));
  await inTurn(async () => {
    if (reply) {
      progress = reply.progress;
      given.push({ row, revision: reply.revision });
      $("last").textContent = `Saved ${row.id}: ${inWords(reply.label).slice(0, LONGEST_ECHO)}`;
      hand = hand.filter((other) => other.stream_row !== row.stream_row);
    }
    if (row === correcting) endCorrection();
    if (hand.length) draw();
    else await fetchRows();
  });
  return Boolean(reply);
}

export async function undo() {
  if (isUndoing || !(saving || given.length)) return;
  isUndoing = true;
  // During a slow save, the label that is meant is the one on its way.
  const wasSaved = saving ? await saving : true;
  if (wasSaved) await inTurn(takeBackLast);
  isUndoing = false;
}

async function takeBackLast() {
  const { row, revision } = given.pop();
  say("");
  correcting = null;
  if (row.own_label === null) {
    const reply = await ask("undo", { row: row.stream_row });
    if (reply.row) hand = [reply.row, ...hand].slice(0, 2);
  } else {
    await store({ row: row.stream_row, label: row.own_label, is_new_class: true, revision });
  }
  $("last").textContent = `Undone: ${row.id}`;
  await refreshClasses();
  await fetchRows();
}

export function skip() {
  const row = shown;
  if (!row || saving || isUndoing) return;
  inTurn(async () => {
    if (correcting) endCorrection();
    else skipped.push(row.stream_row);
    hand = hand.filter((other) => other !== row);
    if (hand.length) draw();
    await fetchRows();
  });
}

export function unskip() {
  skipped = [];
  refill();
}

export async function offerToGiveUp() {
  const row = shown;
  if (!row || saving) return;
  const isMeant = await confirmed({
    title: "Give this row up?",
    cost: `${progress.review?.agree > 1 ? "This is your vote. If it stands: " : ""}${progress.cost_of_giving_up}`,
    note: "If someone else could tell, skip it instead.",
    yes: "Give it up",
  });
  if (isMeant && row === shown) label("");
}

export function editAnswer() {
  const suggestion = shown?.choices.find((choice) => choice.suggested);
  if (suggestion && classes.areFree) openSearch(suggestion.label);
}

/** Show a row on which this person has voted, so that they can change their vote. */
export function correct(number) {
  inTurn(async () => {
    correcting = await ask("row", { row: number });
    returnTo = location.hash === "#disputes" ? location.hash : "";
    await fetchRows();
    location.hash = "label";
  });
}

function endCorrection() {
  correcting = null;
  if (returnTo) location.hash = returnTo;
}

function draw() {
  drawProgress(progress, hand.length);
  drawDisputeCount(nDisputes);
  input("undo").disabled = !given.length && !saving;
  const row = correcting ?? hand[0] ?? null;
  const isNew = row !== shown;
  shown = row;
  $("work").hidden = !row;
  $("rest").hidden = Boolean(row);
  if (!row) drawRest(progress, { nSkipped: skipped.length, nDisputes, needsSomeoneElse });
  if (isNew && row) drawRow(row);
  if (isNew && !row) $("rest").focus();
}

function drawRow(row) {
  drawCard(row, pick);
  noteShown();
  $("edit").hidden = !(classes.areFree && row.choices.length);
  $("skip").lastElementChild.textContent = correcting ? "Keep my label" : "Skip";
  // A screen reader reads the row out when the focus comes back to it.
  $("card").blur();
  clearSearch();
  if ($("card").getBoundingClientRect().top < 0) $("card").scrollIntoView();
}
