// `make web-crowd`: the memory of the server and of two tabs, with 100 sandboxes of which one prints without end.
import { setTimeout as sleep } from "node:timers/promises";
import { startBrowser, startHost, terminalShows, visit } from "./harness.mjs";

const MINUTES = 6;
const host = await startHost();
const browser = await startBrowser();

await host.sh(`tinyvm run -d $SMALL --net none --name loud guest.img
  tinyvm fork loud $(seq -f 'quiet-%02.0f' 99)
  tinyvm exec -d -t loud -- seq 1000000000000`);
const list = await visit(browser, await host.ticket());
const terminal = await visit(browser, await host.ticket("loud"));
await list.getByRole("row").nth(100).waitFor();
await terminalShows(terminal, /\d/);

async function describe(page) {
  const tools = await page.context().newCDPSession(page);
  await tools.send("HeapProfiler.collectGarbage");
  const { usedSize, backingStorageSize } = await tools.send("Runtime.getHeapUsage");
  const { nodes } = await tools.send("Memory.getDOMCounters");
  await tools.detach();
  return `${((usedSize + backingStorageSize) / 2 ** 20).toFixed(1)} MiB, ${nodes} nodes`;
}

async function timeToFilter() {
  const began = Date.now();
  await list.getByLabel("Filter").fill("loud");
  await list.getByRole("row").nth(2).waitFor({ state: "hidden" });
  const spent = Date.now() - began;
  await list.getByLabel("Filter").clear();
  return `${spent} ms`;
}

const samples = [];
for (let minute = 1; minute <= MINUTES; minute++) {
  await sleep(60000);
  samples.push({
    minute,
    server: await host.sh("awk '/^VmRSS/ { printf \"%.1f MiB\", $2 / 1024 }' /proc/$(jq .pid state/serve/address.json)/status"),
    "list's heap": await describe(list),
    "terminal's heap": await describe(terminal),
    "top line": (await terminal.locator(".xterm-rows > div").first().innerText()).trim(),
    "filter, wall time": await timeToFilter(),
  });
}
console.table(samples);
await Promise.all([browser.close(), host.end()]);
