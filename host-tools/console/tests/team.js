// People sign in to a team's console through Vault. Ann may approve up to CONFIDENTIAL, and Bob may do
// anything. Two effects of the cell "agent" wait, and one of "high", which is above Ann's clearance.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { anchorite, browser, picture, press, url } from "./browser.js";

/** @typedef {import("playwright-core").Page} Page */

const PHONE = { viewport: { width: 375, height: 667 }, isMobile: true, hasTouch: true };

/** @type {string[]} */
const faults = [];

/** @type {(device: object) => Promise<Page>} */
async function open(device) {
  const page = await browser.newPage({ ...device, ignoreHTTPSErrors: true });
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => faults.push(error.message));
  await page.goto(url);
  return page;
}

/**
 * Vault may be built without its pages, so this does at Vault's origin what its sign-in page does.
 * @type {(page: Page, user: string) => Promise<void>}
 */
async function signIn(page, user) {
  const sent = page.waitForRequest((request) => request.url().includes("/authorize?"));
  await page.getByRole("link", { name: "Sign in" }).click();
  const { origin, search } = new URL((await sent).url());
  await page.waitForURL((at) => at.origin !== new URL(url).origin);
  await page.goto(`${origin}/v1/sys/health`);
  const person = { user, password: process.env.PASSWORD, search };
  await page.evaluate(async ({ user, password, search }) => {
    const body = JSON.stringify({ password });
    const login = await fetch(`/v1/auth/userpass/login/${user}`, { method: "POST", body });
    const headers = { "x-vault-token": (await login.json()).auth.client_token };
    const code = await fetch(`/v1/identity/oidc/provider/staff/authorize${search}`, { headers });
    const query = new URLSearchParams(await code.json());
    setTimeout(() =>
      location.assign(`${new URLSearchParams(search).get("redirect_uri")}?${query}`),
    );
  }, person);
  await page.waitForURL(url);
}

/** @type {(page: Page, selector: string, hasText: string) => import("playwright-core").Locator} */
const find = (page, selector, hasText) => page.locator(selector, { hasText });

try {
  const ann = await open(PHONE);
  /** @type {Promise<string>[]} */
  const toldToAnn = [];
  ann.on("response", (it) => it.url() === `${url}ask` && toldToAnn.push(it.text().catch(String)));
  await find(ann, "#signed-out", "You are not signed in").waitFor();
  await picture("team-door", false, ann);
  await signIn(ann, "ann");
  await find(ann, "#person", "ann@example.com").waitFor();
  assert.equal(await ann.evaluate(() => document.cookie), "");

  const bob = await open({ viewport: { width: 1280, height: 800 }, colorScheme: "dark" });
  await signIn(bob, "bob");
  await find(bob, ".effect", "for few eyes").waitFor();
  await find(bob, "#records summary", "high").first().waitFor();

  await find(ann, ".effect", "second").waitFor();
  assert.equal(await ann.locator(".effect").count(), 2);
  assert.ok(await ann.getByRole("button", { name: "Pause all" }).isHidden());
  assert.ok(await ann.evaluate(() => document.documentElement.scrollWidth <= 375));
  await picture("team-phone", false, ann);
  await press(find(ann, ".effect", "first"), "Approve");
  await find(ann, "article.sequel", "Sent and answered").waitFor();
  await picture("team-approved", false, ann);
  await find(bob, "#records summary", "ann@example.com approved").waitFor();
  assert.equal(await bob.locator(".sequel").count(), 0, "Ann's outcome is on Bob's page");
  await picture("team-desk", true, bob);

  execFileSync(anchorite, ["principal", "revoke", "ann@example.com", "--test"]);
  const revoked = Date.now();
  await find(ann, "#signed-out", "has been revoked").waitFor({ timeout: 10_000 });
  console.log(`Ann's page was closed ${Date.now() - revoked} ms after she was revoked.`);
  assert.doesNotMatch(await ann.content(), /second|courier/);
  await picture("team-revoked", false, ann);
  const told = (await Promise.all(toldToAnn)).join();
  assert.match(told, /second/);
  assert.doesNotMatch(told, /for few eyes|"high|bob@/);
  await signIn(ann, "ann");
  await find(ann, "#signed-out", "cannot sign in").waitFor();

  await find(bob, "#link", "Live").waitFor();
  await press(bob.locator("nav"), "Sign out");
  await find(bob, "#signed-out", "You are not signed in").waitFor();
  assert.doesNotMatch(await bob.content(), /for few eyes/);
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
