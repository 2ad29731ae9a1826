// Clicks and taps twice where a person meant once. Seven effects wait, and the page has no trail.

import assert from "node:assert/strict";
import { find, page, picture, press, visit } from "./browser.js";

/** @typedef {import("playwright-core").Locator} Locator */

/**
 * The second press comes as soon as the first has changed the page, and knows nothing of the first.
 * @type {(button: Locator, changed: () => Promise<unknown>, touch?: boolean) => Promise<void>}
 */
async function twice(button, changed, touch = false) {
  await page.waitForTimeout(1000);
  await button.click({ trial: true });
  const { x, y, width, height } = (await button.boundingBox()) ?? assert.fail("not shown");
  const hit = () =>
    touch
      ? page.touchscreen.tap(x + width / 2, y + height / 2)
      : page.mouse.click(x + width / 2, y + height / 2);
  await hit();
  await changed();
  await hit();
  await page.waitForTimeout(2000);
}

/** @type {(count: number) => Promise<unknown>} */
const cardsAtMost = (count) =>
  page.waitForFunction((most) => document.querySelectorAll(".effect").length <= most, count);

await visit(async () => {
  const cards = page.locator(".effect");
  await cards.nth(6).locator(".approve").waitFor();

  // Counts the buttons that still look usable at the moment when the first card goes and all move up.
  const usable = await page.evaluateHandle(() => {
    const found = { count: -1 };
    new MutationObserver((_, observer) => {
      if (document.querySelectorAll(".effect").length === 7) return;
      found.count = document.querySelectorAll("article [aria-disabled=false]").length;
      observer.disconnect();
    }).observe(document.getElementById("effects") ?? document, { childList: true, subtree: true });
    return found;
  });
  const dialog = page.getByRole("dialog");
  await twice(cards.first().getByText("Deny"), () => dialog.waitFor());
  assert.equal(await cards.count(), 7, "a double click on Deny");
  await twice(dialog.getByRole("button", { name: "Deny" }), () => cardsAtMost(6));
  assert.equal(await usable.evaluate((found) => found.count), 0, "buttons that have just moved");
  assert.equal(await cards.count(), 6, "a double click on the dialog's Deny");
  for (const left of [5, 4]) {
    await page.evaluate(() => scrollTo(0, 1e6));
    await twice(cards.last().locator(".approve"), () => cardsAtMost(left));
    assert.equal(await cards.count(), left, "a double click on the last Approve");
  }
  await picture("clicks");

  await twice(find(".cell button", "Pause"), () => page.locator(".cell.paused").waitFor());
  assert.equal(await page.locator(".cell.paused").count(), 1, "a double click on Pause");
  await press(page.locator(".cell"), "Resume");
  await page.locator(".cell.active").waitFor();

  // The window is scrolled so that the dialog's button will come to lie over Stop all.
  await page.setViewportSize({ width: 390, height: 700 });
  const stop = page.locator("#stop-all");
  await stop.click();
  const over = (await dialog.getByText("Stop for good").boundingBox()) ?? assert.fail();
  await page.keyboard.press("Escape");
  await stop.evaluate((it, top) => scrollBy(0, it.getBoundingClientRect().top - top), over.y);
  const under = (await stop.boundingBox()) ?? assert.fail();
  const middle = under.x + under.width / 2;
  assert.ok(Math.abs(under.y - over.y) < 4 && over.x < middle && middle < over.x + over.width);
  await twice(stop, async () => {}, true);
  assert.ok(await dialog.isVisible(), "a double tap on Stop all");
  await picture("clicks-narrow", false);
  await press(dialog, "Cancel");
});
