// Looks in the trail for an effect that nobody answered.

import assert from "node:assert/strict";
import { find, visit } from "./browser.js";

await visit(async () => {
  const call = await find("#records summary", "courier was refused").textContent();
  assert.match(call ?? "", /no approver answered in time/);
  assert.equal(await find("#records summary", "denied").count(), 0);
});
