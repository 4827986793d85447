// @ts-check
// A person's own labels, and the disputes in which they have a vote.

import { $, element, inWords, votesInWords } from "./dom.js";
import { correct } from "./labelling.js";
import { ask } from "./server.js";

const PAGE = 50; // rows, as the server sends them
const LISTS = {
  mine: { route: "history", some: "Choose one to correct it.", none: "You have given no label yet." },
  disputes: {
    route: "disputes",
    some: "Each waits until another person votes, or one of you changes their vote. Choose one to change yours.",
    none: "Nobody differs from you on a row that waits.",
  },
};

function itemOf(row) {
  const own = inWords(row.own_label);
  const time = row.at ? ` · ${new Date(1000 * row.at).toLocaleString()}` : "";
  const button = element(
    "button",
    { type: "button", onclick: () => correct(row.stream_row) },
    element("span", { dir: "auto" }, row.preview || `Row ${row.id}`),
    element("strong", {}, row.others.length ? `You: ${own}; ${votesInWords(row.others)}` : own),
    element("small", {}, `${row.id}${time}`),
  );
  return element("li", {}, button);
}

export async function drawList(name, offset = 0) {
  const { route, some, none } = LISTS[name];
  const { rows } = await ask(route, { offset });
  if (!offset) $(`${name}-list`).replaceChildren();
  $(`${name}-list`).append(...rows.map(itemOf));
  $(`${name}-words`).textContent = offset + rows.length ? some : none;
  $(`${name}-more`).hidden = rows.length < PAGE;
  $(`${name}-more`).onclick = () => drawList(name, offset + rows.length);
}
