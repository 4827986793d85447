// @ts-check
// The inbox's page. Users' text goes into it only as text nodes.

const RETRY_MS = 1500;
const POLL_MS = 2000;
const MOST_MATCHES = 8;
const HISTORY_PAGE = 50;

const $ = (id) => document.getElementById(id);
const input = (id) => /** @type {HTMLInputElement} */ ($(id));
const confirmation = /** @type {HTMLDialogElement} */ ($("confirm"));
const progressBar = /** @type {HTMLProgressElement} */ ($("progress"));
const undoButton = /** @type {HTMLButtonElement} */ ($("undo"));
const pageLinks = document.querySelector("nav").querySelectorAll("a");
const thousands = (n) => n.toLocaleString("en");
const counted = (n, noun) => `${thousands(n)} ${noun}${n === 1 ? "" : "s"}`;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const session = crypto.getRandomValues(new Uint32Array(4)).join("-");
let reviewer = localStorage.getItem("demur.reviewer") ?? "";
let token = localStorage.getItem("demur.token") ?? "";
let state = null; // which one the page was opened on
let classes = [];
let answersAreFree = false;
let progress = null;
let hand = []; // the rows that this page holds. The first is shown
let correcting = null; // an earlier row, which is shown in its place
let shown = null;
let skipped = [];
let given = []; // what can be undone
let matches = [];
let highlighted = 0;
let isSaving = false;
let turn = Promise.resolve();

// The server

class Refusal extends Error {}

function say(trouble) {
  $("trouble").textContent = trouble;
  $("trouble").hidden = !trouble;
}

function send(route, message, options = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const post = message && { method: "POST", body: JSON.stringify({ reviewer, session, ...message }) };
  return fetch(`inbox/${route}`, { headers, ...post, ...options });
}

// It tries until the server answers. Each route may be called twice with no harm.
async function call(route, message, trouble = "The inbox cannot be reached.") {
  let hasComplained = false;
  const complain = () => {
    hasComplained = true;
    say(`${trouble} Trying again…`);
  };
  for (;;) {
    const slow = setTimeout(complain, 4000);
    const response = await send(route, message).catch(() => null);
    const content = await response?.blob().catch(() => null);
    clearTimeout(slow);
    if (response?.status === 401) {
      await signIn(true);
    } else if (content && response.status < 500) {
      if (hasComplained) say("");
      if (response.ok) return content;
      throw new Refusal(JSON.parse(await content.text()).detail);
    } else {
      complain();
      await pause(RETRY_MS);
    }
  }
}

const ask = async (...request) => JSON.parse(await (await call(...request)).text());

// Whatever changes the hand takes its turn, so that no late reply undoes a newer one.
function inTurn(work) {
  turn = turn.then(work).catch((error) => say(error.message));
  return turn;
}

/** @type {Promise<void> | null} */
let signingIn = null;

function signIn(needsToken) {
  signingIn ??= new Promise((resolve) => {
    showPage("sign-in");
    if (needsToken && token) say("That token was not accepted.");
    $("token-field").hidden = !needsToken;
    input("name").value = reviewer;
    $(needsToken && reviewer ? "token" : "name").focus();
    $("sign-in").onsubmit = (event) => {
      event.preventDefault();
      localStorage.setItem("demur.reviewer", (reviewer = input("name").value.trim()));
      if (needsToken) localStorage.setItem("demur.token", (token = input("token").value.trim()));
      signingIn = null;
      say("");
      showPage(currentPage());
      resolve();
    };
  });
  return signingIn;
}

// Labelling

async function refill() {
  const reply = await ask("next", { in_hand: hand.map((row) => row.stream_row), skipped });
  hand = [...hand.filter((row) => reply.kept.includes(row.stream_row)), ...reply.rows];
  progress = reply.progress;
  draw();
}

// A label waits in the browser until the server has it, so that a closed tab loses none.
async function store(message, key = `demur.unsaved.${session}`) {
  localStorage.setItem(key, JSON.stringify(message));
  try {
    progress = (await ask("label", message, "Your last label is not saved yet.")).progress;
  } finally {
    localStorage.removeItem(key);
  }
}

async function storeWhatWasLeft() {
  for (const key of Object.keys(localStorage).filter((name) => name.startsWith("demur.unsaved."))) {
    await store(JSON.parse(localStorage.getItem(key)), key).catch((error) =>
      say(`An earlier label was not saved. ${error.message}`),
    );
  }
}

async function label(text) {
  const row = shown;
  if (!row || isSaving) return;
  isSaving = true;
  say("");
  const saved = store({ reviewer, row: row.stream_row, state, label: text }).then(
    () => true,
    (error) => say(`Your label was not saved. ${error.message}`),
  );
  await inTurn(async () => {
    if (await saved) {
      given.push({ row, before: row.truth });
      if (text && !answersAreFree && !classes.includes(text)) classes.push(text);
      $("last").textContent = `Saved ${row.id}: ${text || "cannot tell"}`;
      correcting = null;
      hand = hand.filter((other) => other !== row);
    }
    if (hand.length) draw();
    else await refill();
  });
  isSaving = false;
  inTurn(refill);
}

async function undo() {
  if (!given.length || isSaving) return;
  isSaving = true;
  say("");
  await inTurn(async () => {
    const { row, before } = given.pop();
    if (before === null) {
      const reply = await ask("undo", { row: row.stream_row });
      hand = [reply.row, ...hand].slice(0, 2);
      correcting = null;
    } else {
      await store({ reviewer, row: row.stream_row, state, label: before });
    }
    $("last").textContent = `Undone: ${row.id}`;
    await refill();
  });
  isSaving = false;
}

function skip() {
  const row = shown;
  if (!row || isSaving) return;
  inTurn(async () => {
    if (correcting) correcting = null;
    else skipped.push(row.stream_row);
    hand = hand.filter((other) => other !== row);
    if (hand.length) draw();
    await refill();
  });
}

function offerToGiveUp() {
  if (!shown || isSaving) return;
  const row = shown;
  $("cost").textContent = progress.cost_of_giving_up;
  $("confirm-yes").onclick = () => {
    confirmation.close();
    if (row === shown) label("");
  };
  confirmation.showModal();
}

// The search among all classes

function search(isEditing = false) {
  const typed = input("search").value.trim();
  const wanted = typed.toLowerCase();
  const words = wanted.split(/[\s_]+/);
  const rank = (name) => (name.toLowerCase() === wanted ? 0 : name.toLowerCase().startsWith(wanted) ? 1 : 2);
  const found = classes
    .filter((name) => typed && words.every((word) => name.toLowerCase().includes(word)))
    .sort((a, b) => rank(a) - rank(b))
    .slice(0, MOST_MATCHES);
  matches = found.map((name) => ({ label: name, words: name }));
  if (typed && !found.some((name) => rank(name) === 0)) {
    const own = { label: typed, words: answersAreFree ? `Use “${typed}”` : `Add the new class “${typed}”` };
    if (answersAreFree || isEditing) matches.unshift(own);
    else matches.push(own);
  }
  highlight(0);
}

function highlight(place) {
  highlighted = (place + matches.length) % (matches.length || 1);
  const options = matches.map((match, at) =>
    element(
      "li",
      { id: `match-${at}`, role: "option", ariaSelected: at === highlighted, onclick: () => label(match.label) },
      match.words,
    ),
  );
  $("matches").replaceChildren(...options);
  $("matches").hidden = !matches.length;
  $("search").ariaExpanded = String(matches.length > 0);
  $("search").setAttribute("aria-activedescendant", matches.length ? `match-${highlighted}` : "");
}

function clearSearch() {
  input("search").value = "";
  search();
  $("card").focus({ preventScroll: true });
}

function editAnswer() {
  const suggestion = shown?.choices.find((choice) => choice.suggested);
  if (!suggestion) return;
  input("search").value = suggestion.label;
  $("search").focus();
  search(true);
}

// Drawing

function draw() {
  drawProgress();
  undoButton.disabled = !given.length;
  const row = correcting ?? hand[0] ?? null;
  const isNew = row !== shown;
  shown = row;
  $("work").hidden = !row;
  $("rest").hidden = Boolean(row);
  if (!row) drawRest();
  if (isNew && row) drawRow(row);
  if (isNew && !row) $("rest").focus();
}

function drawProgress() {
  const { review, waiting, labels } = progress;
  progressBar.hidden = !review;
  $("obstacle").hidden = !review?.obstacle;
  if (!review) {
    $("progress-words").textContent = `${counted(waiting, "row")} ${waiting === 1 ? "waits" : "wait"}`;
    return;
  }
  const left = review.labels_left;
  const step = 10 ** Math.max(String(left).length - 2, 0);
  const guess = review.round === 1 ? ", by a first guess" : "";
  const toGo = review.done ? "Done" : `About ${counted(Math.round(left / step) * step, "label")} to go${guess}`;
  $("progress-words").textContent = `${toGo} · ${thousands(labels)} given`;
  progressBar.value = labels / (labels + left || 1);
  $("obstacle").textContent = review.obstacle;
}

function drawRest() {
  const { review, waiting } = progress;
  let title = "Nothing waits";
  let words = "Every row has its label. New ones appear here as they come.";
  if (review?.done) {
    [title, words] = ["The review is done", review.statement];
  } else if (waiting && skipped.length) {
    [title, words] = [
      "Nothing else waits",
      `You skipped ${counted(skipped.length, "row")}. Someone must label them or give them up.`,
    ];
  } else if (waiting) {
    [title, words] = ["Others have the last rows", "If more rows are needed, they appear here."];
  }
  $("rest-title").textContent = title;
  $("rest-words").textContent = words;
  $("finished").hidden = !review?.done;
  $("unskip").hidden = !(waiting && skipped.length);
}

function drawRow(row) {
  const earlier = row.truth === null ? "" : `, which you labelled: ${row.truth || "cannot tell"}`;
  $("row-name").textContent = `Row ${row.id}${earlier}`;
  $("context").replaceChildren(...row.context.flatMap(contextPart));
  $("measures").replaceChildren(...row.signals.flatMap(signalPlots), ...readingsTable(row));
  if (!row.context.length && !row.signals.length && !row.readings.length) {
    $("context").append(
      element("p", {}, "Only this row's id is kept. To keep more for reviewers, give demur --show COLUMN."),
    );
  }
  const buttons = row.choices.map((choice) =>
    element(
      "button",
      { type: "button", ariaKeyShortcuts: choice.key, onclick: () => label(choice.label) },
      element("kbd", { ariaHidden: true }, choice.key),
      element("span", { dir: "auto" }, choice.label),
      choice.suggested ? element("small", {}, "suggested") : "",
    ),
  );
  $("choices").replaceChildren(...buttons);
  $("edit").hidden = !(answersAreFree && row.choices.some((choice) => choice.suggested));
  $("skip").lastElementChild.textContent = correcting ? "Keep my label" : "Skip";
  // A screen reader reads the row out when the focus comes back to it.
  $("card").blur();
  clearSearch();
  if ($("card").getBoundingClientRect().top < 0) $("card").scrollIntoView();
}

function contextPart({ name, text, image, problem }) {
  const heading = element("h3", {}, name);
  if (image) return [heading, element("img", { src: image, alt: `${name} of this row` })];
  const note = problem ? [element("p", { className: "bad" }, problem)] : [];
  return [heading, element("p", { className: "text", dir: "auto" }, text), ...note];
}

function signalPlots({ name, channels, distrusted }) {
  return channels.flatMap((samples, channel) => {
    const known = samples.filter((sample) => sample !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const range = known.length ? `${+low.toPrecision(3)} to ${+high.toPrecision(3)}` : "empty";
    const words = `${name}, channel ${channel + 1}: ${range}${distrusted ? " (distrusted)" : ""}`;
    const steps = samples.map((sample, at) => {
      if (sample === null) return "";
      const height = high > low ? (high - sample) / (high - low) : 0.5;
      return `${at && samples[at - 1] !== null ? "L" : "M"}${at},${(5 + 90 * height).toFixed(1)}`;
    });
    const [plot, line] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
    const attributes = { class: "signal", role: "img", "aria-label": words, preserveAspectRatio: "none" };
    for (const [key, value] of Object.entries(attributes)) plot.setAttribute(key, value);
    plot.setAttribute("viewBox", `0 0 ${Math.max(samples.length - 1, 1)} 100`);
    line.setAttribute("class", "curve");
    line.setAttribute("d", steps.join(""));
    plot.append(line);
    return [element("h3", { ariaHidden: true }, words), plot];
  });
}

function readingsTable({ readings, more_readings: more }) {
  if (!readings.length) return [];
  const rows = readings.map(({ name, value, distrusted }) =>
    element(
      "tr",
      { className: distrusted ? "distrusted" : "" },
      element("th", { scope: "row" }, distrusted ? `${name} (distrusted)` : name),
      element("td", {}, value || "empty"),
    ),
  );
  const frame = { className: "readings", tabIndex: 0, role: "region", ariaLabel: "Readings" };
  const rest = more ? element("p", { className: "note" }, `And ${thousands(more)} more.`) : "";
  return [element("h3", {}, "readings"), element("div", frame, element("table", {}, ...rows), rest)];
}

// The other pages

async function drawMine(offset = 0) {
  const { rows } = await ask("history", { offset });
  const items = rows.map((row) =>
    element(
      "li",
      {},
      element(
        "button",
        { type: "button", onclick: () => correct(row.stream_row) },
        element("span", { dir: "auto" }, row.preview || `Row ${row.id}`),
        element("strong", {}, row.truth || "cannot tell"),
        element("small", {}, `${row.id} · ${new Date(1000 * row.at).toLocaleString()}`),
      ),
    ),
  );
  if (!offset) $("mine").replaceChildren();
  $("mine").append(...items);
  $("mine-words").textContent = offset + rows.length ? "Choose one to correct it." : "You have given no label yet.";
  $("older").hidden = rows.length < HISTORY_PAGE;
  $("older").onclick = () => drawMine(offset + rows.length);
}

function correct(number) {
  inTurn(async () => {
    correcting = await ask("row", { row: number });
    location.hash = "label";
    showPage("label");
    draw();
  });
}

async function drawStatus() {
  // The server has escaped all text in it, and the content security policy would run none.
  const page = new DOMParser().parseFromString(await (await call("status")).text(), "text/html");
  $("status-page").replaceChildren(...page.body.children);
}

const currentPage = () => (["#mine", "#status"].includes(location.hash) ? location.hash.slice(1) : "label");

function showPage(name) {
  $("sign-in").hidden = name !== "sign-in";
  for (const link of pageLinks) {
    const page = link.hash.slice(1);
    link.ariaCurrent = page === name ? "page" : null;
    $(`${page}-page`).hidden = page !== name;
  }
  $("who").hidden = !reviewer;
  $("who").textContent = reviewer;
  $("who").ariaLabel = `${reviewer}: change the name`;
}

async function openPage() {
  if (signingIn) return;
  const page = currentPage();
  showPage(page);
  if (page === "label") $(shown ? "card" : "rest").focus({ preventScroll: true });
  else await (page === "mine" ? drawMine() : drawStatus()).catch((error) => say(error.message));
}

async function download(event) {
  if (!token) return;
  event.preventDefault();
  const href = URL.createObjectURL(await call("finished.csv"));
  element("a", { href, download: "finished.csv" }).click();
}

// Keys

function onSearchKey(event) {
  if (event.isComposing) return;
  const actions = {
    Enter: () => !event.repeat && matches.length && label(matches[highlighted].label),
    ArrowDown: () => highlight(highlighted + 1),
    ArrowUp: () => highlight(highlighted - 1),
    Escape: clearSearch,
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

function onKey(event) {
  if ($("label-page").hidden || confirmation.open || event.target === $("search")) return;
  const isCommand = event.ctrlKey || event.metaKey || event.altKey;
  const choice = shown?.choices.find(({ key }) => key === event.key);
  const actions = {
    ArrowLeft: undo,
    Backspace: undo,
    ArrowRight: skip,
    "?": offerToGiveUp,
    "=": editAnswer,
    "/": () => $("search").focus(),
  };
  let action = choice ? () => label(choice.label) : actions[event.key];
  if (isCommand) action = event.key === "z" && !event.altKey ? undo : null;
  if (action) {
    event.preventDefault();
    // A key that is held down must not label rows that nobody has read.
    if (!event.repeat) action();
  } else if (!isCommand && shown && /^\S$/u.test(event.key)) {
    $("search").focus();
  }
}

async function start() {
  document.addEventListener("keydown", onKey);
  $("search").onkeydown = onSearchKey;
  $("search").oninput = () => search();
  $("skip").onclick = skip;
  undoButton.onclick = undo;
  $("edit").onclick = editAnswer;
  $("give-up").onclick = offerToGiveUp;
  $("confirm-no").onclick = () => confirmation.close();
  $("finished").onclick = download;
  $("who").onclick = () => signIn(false).then(() => location.reload());
  $("unskip").onclick = () => inTurn(() => ((skipped = []), refill()));
  addEventListener("hashchange", openPage);
  addEventListener("pagehide", () => reviewer && send("leave", {}, { keepalive: true }).catch(() => {}));

  ({ classes, state, free: answersAreFree } = await ask("classes"));
  if (!reviewer) await signIn(false);
  await storeWhatWasLeft();
  await inTurn(refill);
  await openPage();
  for (let tick = 1; ; tick++) {
    await pause(POLL_MS);
    if (document.hidden || signingIn) continue;
    if (currentPage() === "label" && !shown) await inTurn(refill);
    if (currentPage() === "status" && tick % 10 === 0) await openPage();
    if (tick % 30 === 0 || !classes.length) ({ classes, free: answersAreFree } = await ask("classes"));
  }
}

start().catch((error) => say(error.message));
