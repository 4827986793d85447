// @ts-check
// A label waits in the browser until the server has it, so that a closed tab loses none.

import { account } from "./account.js";
import { say } from "./dom.js";
import { ask, session, state } from "./server.js";

const PREFIX = "demur.unsaved.";

/** Send a vote, and resolve to the server's reply. */
export function store(vote) {
  return deliver({ reviewer: account.name, state, ...vote }, `${PREFIX}${session}.${vote.row}`);
}

async function deliver(message, key) {
  localStorage.setItem(key, JSON.stringify(message));
  try {
    const reply = await ask("label", message, "Your last label is not saved yet.");
    localStorage.removeItem(key);
    return reply;
  } catch (refusal) {
    // If another state has taken the port, the label waits for its own.
    const served = await ask("classes");
    if (served.state === message.state) localStorage.removeItem(key);
    throw refusal;
  }
}

export async function storeWhatWasLeft() {
  for (const key of Object.keys(localStorage).filter((name) => name.startsWith(PREFIX))) {
    const message = JSON.parse(localStorage.getItem(key));
    if (message?.state !== state) continue;
    await deliver(message, key).catch((error) => say(`An earlier label was not saved. ${error.message}`));
  }
}
