// @ts-check
// One row as it is shown: its texts, images and readings, and the buttons of its classes.

import { $, dialog, element, inWords, say, thousands, votesInWords } from "./dom.js";
import { ask } from "./server.js";
import { signalPlots } from "./signals.js";

const LONG_LABEL = 10; // characters, past which two do not fit side by side on a phone

const wholeOf = (row) => ask("row", { row: row.stream_row, is_whole: true });

export function drawCard(row, choose) {
  const earlier = row.own_label === null ? "" : `, which you labelled: ${inWords(row.own_label)}`;
  $("row-name").textContent = `Row ${row.id}${earlier}`;
  $("others").hidden = !row.others.length;
  $("others").textContent = row.others.length ? `People differ on this row. ${votesInWords(row.others)}` : "";
  $("context").replaceChildren(...row.context.flatMap((part) => contextPart(part, row)));
  drawMeasures(row);
  if (!row.context.length && !row.signals.length && !row.readings.length) {
    $("context").append(
      element("p", {}, "Only this row's id is kept. To keep more for reviewers, give demur --show COLUMN."),
    );
  }
  $("choices").replaceChildren(...row.choices.map((choice) => choiceButton(choice, choose)));
  $("choices").classList.toggle(
    "long-labels",
    row.choices.some(({ label, suggested }) => suggested || label.length > LONG_LABEL),
  );
}

function choiceButton({ key, label, suggested }, choose) {
  const onclick = (event) => event.detail > 1 || choose(label);
  return element(
    "button",
    { type: "button", ariaKeyShortcuts: key, onclick },
    element("kbd", { ariaHidden: true, className: key ? "" : "none" }, key ?? ""),
    element("span", { dir: "auto" }, ...breakable(label)),
    suggested ? element("small", {}, "suggested") : "",
  );
}

// A long name such as pto_request_status then breaks between its words.
const breakable = (label) => label.split(/(?<=[_/])/).flatMap((part) => [part, element("wbr")]);

function contextPart({ name, text, image, problem }, row) {
  const heading = element("h3", {}, name);
  if (image) {
    const onclick = () => enlarge(row, name, image).catch((error) => say(error.message));
    const picture = element("img", { src: image, alt: `${name} of this row` });
    return [heading, element("button", { type: "button", className: "picture", title: "Enlarge", onclick }, picture)];
  }
  const note = problem ? [element("p", { className: "bad" }, problem)] : [];
  return [heading, element("p", { className: "text", dir: "auto" }, text), ...note];
}

async function enlarge(row, name, preview) {
  const picture = element("img", { src: preview, alt: `${name}, enlarged` });
  picture.onclick = () => picture.classList.toggle("full-size");
  $("zoom-image").replaceChildren(picture);
  dialog("zoom").showModal();
  const whole = await wholeOf(row);
  picture.src = whole.context.find((part) => part.name === name)?.image ?? preview;
}

function drawMeasures(row) {
  $("measures").replaceChildren(...row.signals.flatMap(signalPlots), ...readingsTable(row));
}

function readingsTable(row) {
  if (!row.readings.length) return [];
  const table = element("table");
  for (const { name, value, distrusted } of row.readings) {
    const header = element("th", { scope: "row" }, distrusted ? `${name} (distrusted)` : name);
    const cell = element("td", {}, value || "empty");
    table.append(element("tr", { className: distrusted ? "distrusted" : "" }, header, cell));
  }
  const showAll = async () => {
    const whole = await wholeOf(row);
    if (table.isConnected) drawMeasures(whole);
  };
  const onclick = () => showAll().catch((error) => say(error.message));
  const more = element("button", { type: "button", onclick }, `Show ${thousands(row.more_readings)} more readings`);
  const frame = { className: "readings", tabIndex: 0, role: "region", ariaLabel: "Readings" };
  return [element("h3", {}, "readings"), element("div", frame, table), row.more_readings ? more : ""];
}

$("zoom-close").onclick = () => dialog("zoom").close();
