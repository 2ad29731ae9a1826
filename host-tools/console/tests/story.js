// Reads stories in the page, and holds them to what `audit show` says. Then erases their subject.
// The cells "job" and "other" are bound to the customers 4711 and 4712, and each has made two calls.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { anchorite, faults, find, page, picture, visit } from "./browser.js";

const section = page.locator("#story");

/** @type {(kind: string, name: string, call?: string) => Promise<void>} */
async function ask(kind, name, call) {
  await section.getByRole("combobox").selectOption(kind);
  if (kind === "cell") await section.getByRole("spinbutton").fill(call ?? "");
  await section.getByRole("textbox").fill(name);
  await page.keyboard.press("Enter");
  await page.locator("#story-note", { hasNotText: "Reading" }).waitFor();
}

/** @type {(...options: string[]) => Promise<string>} */
async function assertSameAsCommand(...options) {
  const printed = execFileSync(anchorite, ["audit", "show", "--vm", "--json", ...options]);
  /** @type {{events: {text: string, contents: {text: string}[]}[], caveats: string[]}} */
  const { events, caveats } = JSON.parse(printed.toString());
  const shown = (/** @type {string} */ part) => section.locator(part).allTextContents();
  assert.deepEqual(
    await shown(".told"),
    events.map(({ text }) => text),
  );
  assert.deepEqual(
    await shown("pre"),
    events.flatMap((it) => it.contents.map(({ text }) => text)),
  );
  assert.deepEqual(await shown(".findings li"), caveats);
  return section.innerText();
}

await visit(async () => {
  await ask("subject", "customer=4711");
  const told = await assertSameAsCommand("--subject", "customer=4711");
  assert.match(told, /The log verifies.*accounts\/4711.*<b>first<\/b>.*second/s);
  assert.doesNotMatch(told, /4712/);
  await picture("story");
  await ask("cell", "job");
  assert.match(await assertSameAsCommand("--cell", "job"), /first/);
  await ask("cell", "job", "2");
  assert.doesNotMatch(await assertSameAsCommand("--cell", "job", "--call", "2"), /first/);
  await page.setViewportSize({ width: 320, height: 640 });
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await section.scrollIntoViewIfNeeded();
  await picture("story-320", false);
  await ask("subject", "4711");
  await find("#story-note.alarm", "as in customer=4711").waitFor();
  assert.match(faults.pop() ?? "", /status of 400/);

  // What the console had read of the subject goes too.
  await page.getByRole("searchbox").fill("accounts/4711");
  await find("#records summary", "accounts/4711").first().waitFor();
  execFileSync(anchorite, ["data", "erase", "--subject", "customer=4711"]);
  await find("#audit-note", "No record matches").waitFor();
  await page.getByRole("searchbox").fill("erased");
  await find("#records summary", "erased a subject").waitFor();
  await page.getByRole("searchbox").fill("accounts/471");
  await find("#records summary", "accounts/4712").first().waitFor();
  assert.equal(await find("#records summary", "4711").count(), 0);
});
