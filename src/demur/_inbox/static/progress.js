// @ts-check
// How far the work is, and why a person has no row.

import { $, counted, say, thousands } from "./dom.js";
import { statusPage } from "./server.js";

const bar = /** @type {HTMLProgressElement} */ ($("progress"));
let sharesAreOf = ""; // the finished review's statement, which changes with a correction

function roughly(count) {
  const step = 10 ** Math.max(String(count).length - 2, 0);
  return Math.round(count / step) * step;
}

export function drawProgress({ review, waiting }, nInHand) {
  bar.hidden = !review;
  $("obstacle").hidden = !review?.obstacle;
  if (!review) {
    const nRows = Math.max(waiting, nInHand); // a second opinion must look like any other row
    $("progress-words").textContent = `${counted(nRows, "row")} ${nRows === 1 ? "waits" : "wait"}`;
    return;
  }
  const left = review.labels_left;
  const [fewest, most] = review.labels_range.map(roughly);
  const from = fewest < most ? `${thousands(fewest)} to ` : "";
  const guess = review.round === 1 ? ", by a first guess" : "";
  const [unit, given] = review.agree > 1 ? ["row", `settled, each by ${review.agree} people`] : ["label", "given"];
  let toGo = `About ${from}${counted(most, unit)} to go${guess}`;
  if (review.done) toGo = review.met ? "Done" : "Stopped";
  const givenUp = review.given_up ? ` · ${thousands(review.given_up)} given up` : "";
  $("progress-words").textContent = `${toGo} · ${thousands(review.labelled)} ${given}${givenUp}`;
  const seen = review.labelled + review.given_up;
  bar.value = seen / (seen + left || 1);
  $("obstacle").textContent = review.obstacle;
}

function whyNoRow({ review, waiting }, { nSkipped, nDisputes, needsSomeoneElse }) {
  if (review?.done && review.met) return ["The review is done", review.statement];
  if (review?.done) return ["The target is not met", `${review.statement} Yours are under My labels.`];
  if (needsSomeoneElse) {
    const talk = nDisputes ? " Or talk your disputes over: a changed vote can settle one." : "";
    const cause = `Everyone who is here has voted on the ${counted(waiting, "row")} left.`;
    return ["Another person is needed", `${cause} Ask someone else to open this page.${talk}`];
  }
  if (waiting && nSkipped) {
    return ["Nothing else waits", `You skipped ${counted(nSkipped, "row")}. Someone must label them or give them up.`];
  }
  if (waiting) {
    return ["Others have the last rows", "A row that nobody labels within five minutes comes here, so keep this open."];
  }
  return ["Nothing waits", "No row needs your label. New ones appear here as they come."];
}

async function drawShares(review) {
  const wanted = review?.met ? review.statement : "";
  if (wanted === sharesAreOf) return;
  sharesAreOf = wanted;
  const tables = wanted ? (await statusPage()).querySelectorAll(".shares") : [];
  $("rest-shares").replaceChildren(...tables);
}

export function drawRest(progress, own) {
  const { review, waiting } = progress;
  [$("rest-title").textContent, $("rest-words").textContent] = whyNoRow(progress, own);
  $("rest").classList.toggle("missed", Boolean(review?.done && !review.met));
  $("finished").hidden = !review?.met;
  $("to-disputes").hidden = !own.nDisputes;
  $("unskip").hidden = !(waiting && own.nSkipped);
  drawShares(review).catch((error) => say(error.message));
}

export function drawDisputeCount(nDisputes) {
  $("disputes-link").hidden = !nDisputes && location.hash !== "#disputes";
  $("disputes-link").textContent = nDisputes ? `Disputes (${thousands(nDisputes)})` : "Disputes";
}
