// Opens the page in headless Chromium. With SCREENSHOTS set to a folder, tests also take pictures.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export const [url = "", anchorite = ""] = process.argv.slice(2);
assert.ok(url && anchorite, "usage: SCRIPT URL ANCHORITE");
const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
export const browser = await chromium.launch({
  executablePath:
    process.env.CHROMIUM ?? onPath.find(existsSync) ?? assert.fail("install chromium"),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
  ],
});
export const page = await browser.newPage({
  viewport: { width: 1280, height: 800 },
  hasTouch: true,
});
page.setDefaultTimeout(Number(process.env.PAGE_PATIENCE_MS ?? 120_000));

/** @type {string[]} */
export const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));

/** @type {(selector: string, hasText: string) => import("playwright-core").Locator} */
export const find = (selector, hasText) => page.locator(selector, { hasText });

/**
 * The page drops a click if the button moves just as it is made. A person then clicks again.
 * @type {(within: import("playwright-core").Locator, name: string) => Promise<void>}
 */
export async function press(within, name) {
  for (let tries = 0; tries < 3; tries++) {
    const taken = await within.page().evaluateHandle(() => {
      const click = { arrived: false };
      document.addEventListener("click", () => Object.assign(click, { arrived: true }));
      return click;
    });
    await within.getByRole("button", { name, exact: true }).click();
    if (await taken.evaluate((click) => click.arrived)) return;
  }
  assert.fail(`the page dropped every click on ${name}`);
}

/**
 * Runs every check, and then fails with all that failed.
 * @type {(checks: Record<string, () => Promise<unknown>>) => Promise<void>}
 */
export async function checkAll(checks) {
  const failed = [];
  for (const [name, check] of Object.entries(checks)) {
    try {
      await check();
    } catch (error) {
      failed.push(`${name}: ${String(error).split("\n").slice(0, 4).join(" ")}`);
    }
  }
  if (failed.length > 0) assert.fail(failed.join("\n"));
}

/** @type {(name: string, fullPage?: boolean, of?: typeof page) => Promise<void>} */
export async function picture(name, fullPage = true, of = page) {
  const folder = process.env.SCREENSHOTS;
  if (folder) await of.screenshot({ path: join(folder, `${name}.png`), fullPage });
}

/** @type {(scene: () => Promise<void>) => Promise<void>} */
export async function visit(scene) {
  try {
    await page.goto(url);
    await scene();
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}
