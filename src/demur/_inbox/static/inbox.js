// @ts-check
// Where the inbox starts: which page is open, and what keeps it up to date.

import { account, isSigningIn, signIn, stopAskingForName } from "./account.js";
import { refreshClasses } from "./classes.js";
import { $, pause, say } from "./dom.js";
import { onKey } from "./keyboard.js";
import { editAnswer, label, offerToGiveUp, refill, shown, skip, undo, unskip } from "./labelling.js";
import { drawList } from "./lists.js";
import { storeWhatWasLeft } from "./outbox.js";
import { startSearch } from "./search.js";
import { download, send, statusPage } from "./server.js";

const POLL_MS = 2000;
const POLLS_FOR_STATUS = 10;
const PAGES = ["label", "mine", "disputes", "status"];

const currentPage = () => PAGES.find((name) => location.hash === `#${name}`) ?? "label";
const complain = (error) => say(error.message);

async function drawStatus() {
  const page = await statusPage();
  const isChanged = page.body.innerHTML !== $("status-page").innerHTML; // or else its tables stay scrolled
  if (isChanged) $("status-page").replaceChildren(...page.body.childNodes);
}

async function openPage() {
  const page = currentPage();
  for (const name of PAGES) {
    $(`${name}-link`).ariaCurrent = name === page ? "page" : null;
    $(`${name}-page`).hidden = name !== page;
  }
  $(`${page}-link`).hidden = false;
  if (page === "status") {
    stopAskingForName();
    return drawStatus();
  }
  if (!account.name && !(await signIn({ needsName: true }))) return;
  if (page !== "label") return drawList(page);
  await refill();
  if (!$("answers").contains(document.activeElement)) $(shown ? "card" : "rest").focus({ preventScroll: true });
}

function onClick(event) {
  const link = event.target.closest("a[download]");
  if (!link || !account.token) return;
  event.preventDefault();
  download(link).catch(complain);
}

async function keepUpToDate() {
  for (let tick = 1; ; tick++) {
    await pause(POLL_MS);
    if (document.hidden || isSigningIn()) continue;
    if (currentPage() === "label" && account.name && !shown) await refill();
    if (currentPage() === "status" && tick % POLLS_FOR_STATUS === 0) await drawStatus().catch(complain);
  }
}

async function start() {
  startSearch(label);
  document.addEventListener("keydown", onKey);
  document.addEventListener("click", onClick);
  $("skip").onclick = skip;
  $("undo").onclick = undo;
  $("edit").onclick = editAnswer;
  $("give-up").onclick = offerToGiveUp;
  $("unskip").onclick = unskip;
  addEventListener("pagehide", () => account.name && send("leave", {}, { keepalive: true }).catch(() => {}));

  await refreshClasses();
  await storeWhatWasLeft();
  addEventListener("hashchange", () => openPage().catch(complain));
  await openPage().catch(complain);
  await keepUpToDate();
}

start().catch(complain);
