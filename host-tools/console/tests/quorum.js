// Approves two effects that need two people each: one before the owner does, and one after.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { anchorite, find, picture, press, visit } from "./browser.js";

/** @type {(card: import("playwright-core").Locator) => Promise<unknown>} */
const ownerApproves = async (card) =>
  execFileSync(anchorite, ["approve", await card.locator(".id").innerText()]);

await visit(async () => {
  const [first, second] = [find(".effect", "agent, call 1"), find(".effect", "agent, call 2")];
  await first.getByText("0 of 2 approvals").waitFor();
  await first.getByText('"api" needs 2 people').waitFor();
  await press(first, "Approve");
  await first.getByText("1 of 2 approvals: nurse").waitFor();
  await first.getByText("You may not approve this: nurse has approved it already").waitFor();
  await ownerApproves(second);
  await second.getByText("1 of 2 approvals: test-owner").waitFor();
  await first.getByRole("button", { name: "Deny" }).click({ trial: true });
  assert.ok(await first.locator(".approve").isDisabled());
  await picture("quorum");

  await ownerApproves(first);
  await find("article.sequel", "Sent and answered").getByText("agent, call 1").waitFor();
  await press(second, "Approve");
  await find("article.sequel", "Sent and answered").getByText("agent, call 2").waitFor();
});
