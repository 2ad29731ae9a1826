// Reads the trail of a VM that was restarted while an effect waited. That effect's cell has since ended.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { anchorite, checkAll, find, page, picture, visit } from "./browser.js";

const rows = page.locator("#records summary");

/** @type {(words: string) => Promise<string[]>} */
async function search(words) {
  await page.getByRole("searchbox").fill(words);
  await page.waitForResponse((it) => it.request().postDataJSON().state?.search === words);
  await page.waitForTimeout(1000);
  return rows.locator(".index").allTextContents();
}

await visit(async () => {
  await find("#records summary", 'revoked cell "agent"').waitFor();
  await checkAll({
    async "the empty state says that effects may wait above the clearance"() {
      assert.match(await page.locator("#waiting-note").innerText(), /above it may be waiting/);
    },

    async "no effect is still said to wait"() {
      assert.deepEqual(await search("waiting agent"), []);
      assert.notDeepEqual(await search("waited agent until"), []);
    },

    async "a record is found by its date, its time and its number"() {
      const [index = ""] = await search("revoked");
      const time = await rows.first().locator("time").innerText();
      for (const words of [time, time.slice(0, 10), time.slice(11, 16), time.replace(" ", "T")]) {
        assert.ok((await search(words)).includes(index), words);
      }
      assert.deepEqual(await search("1999-01-01"), []);
      assert.ok((await search(index)).includes(index), index);
    },

    async "an open record stays while more than a page of others arrive"() {
      const [newest = ""] = await search("");
      await rows.first().click();
      const record = find("#records pre", '"event"');
      await record.waitFor();
      const cells = Array.from({ length: 18 }, (_, at) => `late-${at}`);
      for (const cell of cells) execFileSync(anchorite, ["cell", "new", cell]);
      for (const verb of ["pause", "resume"]) execFileSync(anchorite, ["cell", verb, "--all"]);
      await find("#audit-count", `${Number(newest) + 1 + 3 * cells.length} records`).waitFor();
      assert.ok(await record.isVisible(), "it has gone");
      await find("#audit-count", "54 newer").waitFor();
      await picture("held");
      await rows.first().click();
      await find("#records summary", 'resumed cell "late-17"').waitFor();
    },
  });
});
