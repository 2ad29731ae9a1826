// Tells the person how an act went, and asks them to confirm one.

import { byId, fill, say } from "./dom.js";
import { steady } from "./steady.js";

let noticeTimer = 0;

/**
 * For a screen reader, where the page shows the same in place.
 * @type {(text: string) => void}
 */
export const speak = (text) => fill(byId("spoken"), text);

/**
 * The notice is a line of the bar at the top, so it lies over nothing.
 * @type {(text: string, bad?: boolean) => void}
 */
export function announce(text, bad = false) {
  const notice = byId("notice");
  notice.className = bad ? "bad" : "";
  say(notice, text);
  speak(text);
  clearTimeout(noticeTimer);
  noticeTimer = window.setTimeout(() => say(notice, null), bad ? 20_000 : 10_000);
}

/**
 * Does something for the person, and tells them how it went. A failure is always announced.
 * @type {(work: Promise<string>, tell?: (text: string) => void) => Promise<void>}
 */
export async function report(work, tell = speak) {
  document.body.classList.add("asking");
  await work.then(tell, (/** @type {Error} */ error) => announce(error.message, true));
  document.body.classList.remove("asking");
  document.dispatchEvent(new Event("acted"));
}

/**
 * Opens a dialog, and answers whether the person went ahead.
 * @type {(id: string, ready?: () => boolean) => Promise<boolean>}
 */
export function confirmed(id, ready) {
  const dialog = /** @type {HTMLDialogElement} */ (byId(id));
  const [cancel, submit] = dialog.querySelectorAll("button");
  if (!cancel || !submit) throw new Error(`#${id} lacks a button`);
  cancel.onclick = () => dialog.close();
  steady(submit, ready);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => {
    dialog.onclose = () => answer(dialog.returnValue !== "");
  });
}
