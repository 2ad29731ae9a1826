// Checks what the page says of approvals, of pausing, and of a VM that hangs.

import assert from "node:assert/strict";
import { find, page, picture, press, visit } from "./browser.js";

await visit(async () => {
  for (const [cell, tone, fate] of /** @type {const} */ ([
    ["risen", "bad", "Not carried out"],
    ["unlucky", "bad", "answered with an error"],
    ["stranded", "bad", "Nothing was sent"],
    ["lucky", "good", "Sent and answered"],
  ])) {
    const card = page.locator(".effect", { hasText: new RegExp(`Cell${cell}, call`) });
    await press(card, "Approve");
    await card.waitFor({ state: "detached" });
    await find(`article.${tone}`, fate).getByText(`${cell}, call`).waitFor();
  }
  await find("#decided .bad", "Not carried out").getByText("risen, call").waitFor();

  await press(page.getByRole("banner"), "Pause all");
  await find("#notice", "Paused 4 cells within your clearance. Any above it go on").waitFor();
  await picture("truth");
  await page.setViewportSize({ width: 390, height: 700 });
  await picture("truth-narrow");

  const vm = Number(process.env.VM_PID);
  await find("#link", "Live").waitFor();
  process.kill(vm, "SIGSTOP");
  try {
    await find("#trouble", "the VM is not answering").waitFor({ timeout: 10_000 });
    assert.equal(await page.locator("#link").textContent(), "Not connected");
    await picture("hung-narrow", false);
  } finally {
    process.kill(vm, "SIGCONT");
  }
  await find("#link", "Live").waitFor();
});
