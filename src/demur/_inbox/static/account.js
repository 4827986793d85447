// @ts-check
// Who is at this browser: their name, the token, and the form that asks for them.

import { $, input, say } from "./dom.js";

export const account = {
  name: localStorage.getItem("demur.reviewer") ?? "",
  token: localStorage.getItem("demur.token") ?? "",
};

/** @type {Promise<boolean> | null} */
let form = null;

export const isSigningIn = () => form !== null;

/** Ask for the name, the token or both. Resolve to whether they were given. */
export function signIn({ needsName = false, needsToken = false, mayCancel = false }) {
  form ??= new Promise((resolve) => {
    const close = (wasGiven) => {
      form = null;
      say("");
      showForm(false);
      resolve(wasGiven);
    };
    if (needsToken && account.token) say("That token was not accepted.");
    $("name-field").hidden = input("name").disabled = !needsName;
    $("token-field").hidden = !needsToken;
    $("cancel").hidden = $("sign-out").hidden = !mayCancel;
    input("name").value = account.name;
    showForm(true);
    $(needsName && !(needsToken && account.name) ? "name" : "token").focus();
    $("cancel").onclick = () => close(false);
    $("sign-in").onsubmit = (event) => {
      event.preventDefault();
      if (needsName) account.name = input("name").value.trim();
      if (needsToken) account.token = input("token").value.trim();
      localStorage.setItem("demur.reviewer", account.name);
      localStorage.setItem("demur.token", account.token);
      close(true);
    };
  });
  return form;
}

/** Close the form if it asks only for a name, which Status does not need. */
export function stopAskingForName() {
  if (form && $("token-field").hidden) $("cancel").click();
}

function showForm(isShown) {
  $("sign-in").hidden = !isShown;
  $("pages").hidden = isShown;
  drawName();
}

function drawName() {
  $("who").hidden = !(account.name || account.token);
  $("who").textContent = account.name || "Signed in";
  $("who").ariaLabel = `${$("who").textContent}: change the name, or sign out`;
}

function signOut() {
  localStorage.removeItem("demur.reviewer");
  localStorage.removeItem("demur.token");
  location.reload();
}

async function changeName() {
  if (!form && (await signIn({ needsName: true, mayCancel: true }))) location.reload();
}

drawName();
$("who").onclick = changeName;
$("sign-out").onclick = signOut;
