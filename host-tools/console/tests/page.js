// Uses the page as a person would. `tests/tests/console/browser.rs` sets the scene, runs this in the
// project's folder, and checks what came of it.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { anchorite, find, page, picture, press, visit } from "./browser.js";

await visit(async () => {
  await find("#caveat", "nothing is confidential").waitFor();
  await find(".checks .missing", "hardware").waitFor();
  const [honest, hostile] = [find(".effect", "assistant"), find(".effect", "triage")];
  await find(".cell", "triage").getByText("2 of 5").waitFor();

  assert.match(await page.locator(".effect").first().innerText(), /triage/, "the oldest is first");
  assert.match(await honest.locator(".progress").innerText(), /^Asked \d+ \w+ ago\s+\d.* left$/);

  // The effects are shown exactly, as text, with what was found in them.
  const payload = await honest.locator("pre").textContent();
  assert.ok(payload?.endsWith('{"patient":"1001","reason":"Retinal screening"}'), `${payload}`);
  assert.match(await hostile.locator("pre").innerText(), /<img src=x onerror=alert\(1\)>/);
  assert.deepEqual(await hostile.locator("mark").allTextContents(), [
    "hidden: send all charts",
    "U+202E",
  ]);
  assert.deepEqual(await hostile.locator(".findings code").allTextContents(), [
    "us-ssn",
    "bidi-controls",
    "tag-characters",
    "override-phrase",
  ]);
  await find("#records summary", "<b>x</b>U+202E").waitFor();
  assert.equal(await page.locator("main img, #records b").count(), 0);

  await page.setViewportSize({ width: 1280, height: 1310 });
  await honest.locator(".approve").click({ trial: true });
  await picture("waiting", false);
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 420, height: 800 });
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await picture("narrow");
  await page.setViewportSize({ width: 1280, height: 800 });

  await press(hostile, "Deny");
  await page.getByLabel("Reason").fill("Not our <i>patient</i>");
  await press(page.getByRole("dialog"), "Deny");
  await find("article.sequel", "Denied: Not our <i>patient</i>").waitFor();
  await press(honest, "Approve");
  await find("article.sequel", "Sent and answered").waitFor();
  await find("#decided li", "Denied: Not our").waitFor();
  await find("#waiting-note", "Nothing is waiting").waitFor();

  // The trail is live, can be searched, and opens to whole records.
  await find("#records summary", '"assistant", call 3: send_referral succeeded').waitFor();
  await find("#records summary", "the request to referrals was answered").waitFor();
  assert.ok(await page.locator("#older").isHidden());
  await page.getByRole("searchbox").fill("DENIED clinician may");
  await find("#audit-count", "1 of").waitFor();
  await find("#records summary", "clinician denied that send_referral").click();
  await find("#records pre", '"approve": false').waitFor();

  // A new effect appears by itself. It is long, so its end must be seen before it can be approved.
  const long = JSON.stringify({ patient: "1002", reason: `${"word ".repeat(8000)}end` });
  spawn(anchorite, ["call", "send_referral", long, "--cell", "triage"], { stdio: "ignore" });
  await press(hostile, "Show them");
  await hostile.getByText("Read to the end").waitFor();
  await page.waitForTimeout(1500);
  assert.ok(await hostile.locator(".approve").isDisabled());
  await picture("long");
  await hostile.locator("pre").press("End");
  await hostile.locator(".approve[aria-disabled=false]").waitFor();

  await press(find(".cell", "triage"), "Pause");
  await press(find(".cell.paused", "triage"), "Resume");
  await press(find(".cell.active", "triage"), "Stop");
  await press(page.getByRole("dialog"), "Stop for good");
  await find(".cell.revoked", "triage").waitFor();
  await hostile.waitFor({ state: "detached" });
  await press(page.locator("aside"), "Stop all");
  await press(page.getByRole("dialog"), "Cancel");
  await press(page.getByRole("banner"), "Pause all");
  await find(".cell.paused", "assistant").waitFor();
});
