// Works the page by keyboard, and at a width of 320. Seven effects wait, the last with a long payload.
// Someone else has paused the cell "suspect".

import assert from "node:assert/strict";
import { checkAll, find, page, picture, press, visit } from "./browser.js";

/** @typedef {import("playwright-core").Locator} Locator */

const cards = page.locator(".effect");
const long = find(".effect", "other, call");
const dialog = page.getByRole("dialog");
const pauseAll = page.getByRole("button", { name: "Pause all" });

/** @type {(within: Locator, name: string) => Promise<void>} */
async function enter(within, name) {
  const button = within.getByRole("button", { name, exact: true });
  await button.scrollIntoViewIfNeeded();
  await button.click({ trial: true });
  await button.press("Enter");
}

/** What has the focus, and whether anything lies over it. */
const focus = () =>
  page.evaluate(() => {
    const held = document.activeElement ?? document.body;
    const { left, top } = held.getBoundingClientRect();
    const seen = held.contains(document.elementFromPoint(left + 6, top + 6));
    return { tag: held.tagName, text: held.textContent?.slice(0, 40) ?? "", seen };
  });

/** @type {(tag: string, text: RegExp) => Promise<void>} */
async function assertFocus(tag, text) {
  await page.waitForTimeout(1500);
  const held = await focus();
  assert.equal(held.tag, tag);
  assert.match(held.text, text);
  assert.ok(held.seen, "it is hidden");
}

/** @type {(width: number, height: number) => Promise<void>} */
async function reopen(width, height) {
  await page.setViewportSize({ width, height });
  await page.reload();
  await long.locator(".approve").waitFor();
  await cards.last().locator(".approve").waitFor();
}

await visit(() =>
  checkAll({
    async "Pause all is two Tabs away at most"() {
      await reopen(1280, 800);
      const reached = [];
      for (let tabs = 0; tabs < 2; tabs++) {
        await page.keyboard.press("Tab");
        reached.push((await focus()).text);
      }
      assert.ok(reached.includes("Pause all"), `${reached}`);
    },

    async "the focus is never behind the banner"() {
      await cards.last().locator("pre").focus();
      for (let tabs = 0; tabs < 18; tabs++) {
        await page.keyboard.press("Shift+Tab");
        const { text, seen } = await focus();
        assert.ok(seen, `${text} is hidden`);
      }
    },

    async "a cell shows its binding, its grant and that it is untrusted"() {
      const cell = find(".cell", "other");
      await cell.getByText("1 grant").click();
      assert.match(await cell.innerText(), /untrusted.*customer = 4711.*echo.*\$customer/s);
      assert.match(await long.innerText(), /Why it waits\s.*grant/s);
      await picture("grants");
    },

    async "an approval leaves the focus on its outcome"() {
      await enter(cards.first(), "Approve");
      await find(".sequel", "Sent and answered").waitFor();
      await assertFocus("H3", /^Sent and answered/);
    },

    async "a denial leaves the focus on its outcome"() {
      await enter(cards.first(), "Deny");
      await assertFocus("INPUT", /^$/);
      await page.keyboard.type("too soon");
      await dialog.getByRole("button", { name: "Deny" }).click({ trial: true });
      await page.keyboard.press("Enter");
      await find(".sequel", "Denied").waitFor();
      await assertFocus("H3", /^Denied: too soon/);
    },

    async "a pause leaves the focus on its button"() {
      await enter(find(".cell", "other"), "Pause");
      await find(".cell.paused", "other").waitFor();
      await assertFocus("BUTTON", /^Resume$/);
    },

    async "a long payload's footer keeps its words whole at 320"() {
      await reopen(320, 568);
      await long.getByText("Read to the end").scrollIntoViewIfNeeded();
      await picture("footer-320", false);
      for (const part of await long.locator(".actions > span").all()) {
        const { height } = (await part.boundingBox()) ?? assert.fail("not shown");
        assert.ok(height < 24, `${await part.textContent()} is ${height} high`);
      }
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    },

    async "unfolding a payload leaves the focus on it"() {
      await enter(long, "Show them");
      await assertFocus("PRE", /^{"text":"word/);
    },

    async "Pause all is in sight wherever the page is"() {
      for (const top of [0, 1000, 1e6]) {
        await page.evaluate((y) => scrollTo(0, y), top);
        const { y, height } = (await pauseAll.boundingBox()) ?? assert.fail("not shown");
        assert.ok(y >= 0 && y + height <= 568, `it is at ${y}`);
      }
    },

    async "a notice covers no button"() {
      await press(page.locator("body"), "Pause all");
      const notice = page.locator("p:not(.unseen)", { hasText: "Any above it go on" });
      await notice.waitFor();
      await picture("notice-320", false);
      const covered = await notice.evaluate((shown) => {
        const buttons = [...document.querySelectorAll("main button")];
        return buttons.filter((button) =>
          /** @type {const} */ (["start", "end"]).some((block) => {
            button.scrollIntoView({ block });
            const { left, top, width, height } = button.getBoundingClientRect();
            return document.elementFromPoint(left + width / 2, top + height / 2) === shown;
          }),
        ).length;
      });
      assert.equal(covered, 0);
    },

    async "Resume all leaves alone what someone else paused"() {
      await enter(page.locator("body"), "Resume all");
      await dialog.getByRole("checkbox", { name: /here agent, other$/, checked: true }).waitFor();
      await dialog.getByRole("checkbox", { name: /the VM suspect$/, checked: false }).waitFor();
      await picture("resume-320", false);
      await enter(dialog, "Resume");
      await find("#notice", "Resumed 2 cells. Still paused: 1 cell.").waitFor();
      await assertFocus("BUTTON", /^Resume all$/);
    },
  }),
);
