// @ts-check
// Calls to the server. Each is tried until it is answered, and may be sent twice with no harm.

import { account, signIn } from "./account.js";
import { element, pause, say } from "./dom.js";

const RETRY_MS = 1500;
const SLOW_MS = 4000;
const UNREACHED = "The inbox cannot be reached.";
const failing = new Set(); // the calls that are being tried again

export const session = crypto.getRandomValues(new Uint32Array(4)).join("-");
export class Refusal extends Error {}

/** The name of the state that this page was opened on. */
export let state = "";

export function setState(name) {
  state ||= name;
}

// A header holds bytes, so the token goes as its UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

export function send(route, message, options = {}) {
  const headers = account.token ? { Authorization: `Bearer ${asBytes(account.token)}` } : {};
  const body = message && JSON.stringify({ reviewer: account.name, session, state, ...message });
  return fetch(`inbox/${route}`, { headers, method: message ? "POST" : "GET", body, ...options });
}

// A label that is not saved matters more than any other call that fails beside it.
function sayWhatFails() {
  const troubles = [...failing].map((own) => own.trouble);
  const worst = troubles.find((trouble) => trouble !== UNREACHED) ?? troubles[0];
  say(worst ? `${worst} Trying again…` : "");
}

export async function call(route, message, trouble = UNREACHED) {
  const own = { trouble };
  const complain = () => {
    failing.add(own);
    sayWhatFails();
  };
  for (;;) {
    const slow = message ? setTimeout(complain, SLOW_MS) : undefined;
    const response = await send(route, message).catch(() => null);
    const content = await response?.blob().catch(() => null);
    clearTimeout(slow);
    if (response?.status === 401) {
      await signIn({ needsToken: true, needsName: location.hash !== "#status" });
    } else if (content && response.status < 500) {
      if (failing.delete(own)) sayWhatFails();
      if (response.ok) return content;
      throw new Refusal(causeIn(await content.text(), response));
    } else {
      complain();
      await pause(RETRY_MS);
    }
  }
}

// A proxy's refusal is no JSON.
function causeIn(text, response) {
  try {
    return JSON.parse(text).detail;
  } catch {
    return `The server answered ${response.status} ${response.statusText}.`;
  }
}

export async function ask(route, message, trouble) {
  const content = await call(route, message, trouble);
  return JSON.parse(await content.text());
}

/** Save the file of a link that was clicked. The link alone would not send the token. */
export async function download(link) {
  const name = link.getAttribute("href").split("/").at(-1);
  const href = URL.createObjectURL(await call(name));
  element("a", { href, download: name }).click();
}

export async function statusPage() {
  const content = await call("status");
  // The server has escaped all text in it, and the content security policy would run none.
  return new DOMParser().parseFromString(await content.text(), "text/html");
}
