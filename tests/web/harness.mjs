// A host with guests, and a browser, for one file of tests.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

export const BUILD = process.env.TINYVM_TEST_BUILD ?? "build";
export const PATIENCE_MS = 1000 * (process.env.TINYVM_PATIENCE ?? 180);
const SCREENS = `${BUILD}/tests/screens`;

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  server.close();
  return port;
}

export async function startHost() {
  const port = await freePort();
  const child = spawn("tests/web/host.sh", [BUILD, port], { stdio: ["pipe", "pipe", "inherit"] });
  const answers = createInterface(child.stdout)[Symbol.asyncIterator]();

  async function sh(script) {
    child.stdin.write(`${Buffer.from(script).toString("base64")}\n`);
    const { value = "gone " } = await answers.next();
    const [status, encoded] = value.split(" ");
    const output = Buffer.from(encoded, "base64").toString().trim();
    assert.equal(status, "0", `${script}\n${output}`);
    return output;
  }

  return {
    port,
    sh,
    origin: `http://127.0.0.1:${port}`,
    inspect: async (name) => JSON.parse(await sh(`tinyvm inspect --json ${name}`)),
    ticket: (name = "") => sh(`tinyvm web --listen $LISTEN --no-browser ${name} 2>/dev/null`),
    end: () => once(child.stdin.end() && child, "exit"),
  };
}

/** It can resolve no name but the loopback's. */
export function startBrowser() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium || command -v chromium-browser"]).toString().trim();
  return chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
}

/** A tab of a new visitor's. Its `troubles` are exceptions, refusals by the policy, and requests to other hosts. */
export async function visit(browser, url, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 720 }, locale: "en-GB", ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = Object.assign(await context.newPage(), { troubles: [] });
  page.on("pageerror", (error) => page.troubles.push(error.message));
  page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && page.troubles.push(message.text()));
  page.on("request", (request) => /^http:\/\/(127.0.0.1|[\w-]+\.localhost):/.test(request.url()) || page.troubles.push(request.url()));
  await page.goto(url);
  return page;
}

export async function until(condition, what) {
  for (const end = Date.now() + PATIENCE_MS; !(await condition()); await sleep(300)) assert(Date.now() < end, `gave up waiting for ${what}`);
}

export function press(scope, name) {
  return scope.getByRole("button", { name, exact: true }).click();
}

export function shows(scope, text) {
  return scope.getByText(text).first().waitFor();
}

export function terminalShows(page, text) {
  return page.locator(".xterm-rows").filter({ hasText: text }).waitFor();
}

/** Keeps a picture in light and one in dark at a phone's width, where nothing may stick out. */
export async function photograph(page, name) {
  const size = page.viewportSize();
  mkdirSync(SCREENS, { recursive: true });
  await page.screenshot({ path: `${SCREENS}/${name}.png` });
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 375, height: 720 });
  await page.screenshot({ path: `${SCREENS}/${name}-phone.png` });
  assert.deepEqual(await page.evaluate(() => [document.documentElement.scrollWidth, getComputedStyle(document.body).backgroundColor]), [375, "rgb(14, 17, 22)"]);
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize(size);
}
