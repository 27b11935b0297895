// The web page in Chromium, against real guests. Each step goes on from the one before.
import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { after, test } from "node:test";
import { photograph, press, shows, startBrowser, startHost, terminalShows, until, visit } from "./harness.mjs";

const MARKUP = "<img src=x onerror=alert(1)>";
const host = await startHost();
const browser = await startBrowser();
const ticket = await host.ticket();
const page = await visit(browser, ticket, { permissions: ["clipboard-read", "clipboard-write"] });
const dialog = page.getByRole("dialog");

after(() => Promise.all([browser.close(), host.end()]));

let hasFailed = false;

function step(name, act) {
  test(name, async () => {
    assert(!hasFailed, "an earlier step has failed");
    try {
      await act();
      assert.deepEqual([...page.troubles, ...(await page.locator("img, .failures > span").allTextContents())], []);
    } catch (error) {
      hasFailed = true;
      console.error(`The page shows:\n${await page.locator("body").innerText()}`);
      throw error;
    }
  });
}

const rowOf = (name) => page.getByRole("row").filter({ has: page.getByRole("link", { name, exact: true }) });
const openTab = (tab, on = page) => on.getByRole("link", { name: tab, exact: true }).click();
const tokenOf = (url) => /(?:key|token)=(\w+)/.exec(url)[1];
const ownerToken = () => page.evaluate(() => localStorage.token);

async function type(on, text) {
  await on.locator(".screen").click();
  await on.keyboard.type(`${text}\n`);
}

async function ask(method, path, headers, body) {
  const [response] = await once(request(`${host.origin}${path}`, { method, headers, agent: false }).end(body && JSON.stringify(body)), "response");
  const text = Buffer.concat(await response.toArray()).toString();
  return { status: response.statusCode, headers: response.headers, text };
}

function call(token, method, path, body) {
  return ask(method, `/web/${path}`, { Authorization: `Bearer ${token}` }, body);
}

async function makeLink(role, port) {
  await page.goto(`${host.origin}/#sandbox=agent&tab=links`);
  await page.getByLabel("It lets them").selectOption(role);
  if (port) await page.getByRole("spinbutton").fill(port);
  await press(page, "Make a link");
  await page.getByRole("cell", { name: role }).waitFor();
  return page.getByLabel("The link, which").inputValue();
}

async function revokeLink() {
  await page.goto(`${host.origin}/#sandbox=agent&tab=links`);
  await press(page, "Revoke");
  await page.getByRole("button", { name: "Revoke" }).waitFor({ state: "detached" });
}

step("a ticket signs in once and leaves the URL, and an empty list says how to fill it", async () => {
  await shows(page, "No sandboxes yet");
  assert.equal(page.url(), `${host.origin}/`);
  assert.deepEqual(await page.context().cookies(), []);
  await photograph(page, "empty");
  const late = await visit(browser, ticket);
  await shows(late, "Not signed in");
  await photograph(late, "signed-out");
  await late.context().close();
});

step("the keyboard alone starts a sandbox from an image", async () => {
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await dialog.waitFor();
  await page.keyboard.type("first");
  await photograph(page, "new");
  for (const key of ["Tab", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await shows(rowOf("first"), "running");
  assert.equal((await host.inspect("first")).settings.image, "busybox");
});

step("it pauses, resumes, stops after a question, and starts", async () => {
  for (const [action, state] of [["Pause", "paused"], ["Resume", "running"], ["Stop", "stopped"], ["Start", "running"]]) {
    await press(rowOf("first"), action);
    if (action === "Stop") await press(dialog, "Stop");
    await shows(rowOf("first"), state);
    assert.equal((await host.inspect("first")).state, state);
  }
});

step("it forks, snapshots and restores, and asks before it replaces or removes", async () => {
  await host.sh("tinyvm rm --force first; tinyvm run -d $SMALL --name model guest.img -- sh -c 'echo kept >/dev/shm/note; sleep 1d'");
  await press(rowOf("model"), "Fork");
  await press(dialog, "Fork");
  await shows(rowOf("model-fork"), "sleep 1d");
  for (const question of [[], ["Cancel"]]) {
    await press(rowOf("model"), "Snapshot");
    await press(dialog, "Save");
    for (const answer of question) await press(page.getByRole("dialog", { name: "Replace model?" }), answer);
  }
  await press(page, "New sandbox");
  await dialog.getByLabel("Name").fill("restored");
  await dialog.getByLabel("From").selectOption("model (snapshot)");
  await press(dialog, "Create");
  await shows(rowOf("restored"), "running");
  assert.equal(await host.sh("tinyvm exec restored -- cat /dev/shm/note"), "kept");
  await press(rowOf("restored"), "Remove");
  await press(dialog, "Cancel");
  await press(rowOf("model-fork"), "Remove");
  await photograph(page, "question");
  await press(dialog, "Remove");
  await rowOf("model-fork").waitFor({ state: "detached" });
  assert.equal(await host.sh("tinyvm ls --json | jq -r '.[].name'"), "model\nrestored");
  await host.sh("tinyvm stop --grace 0 restored model");
});

step("a refusal is shown with its cause", async () => {
  await press(page, "New sandbox");
  await dialog.getByLabel("Name").fill("no good");
  await press(dialog, "Create");
  await shows(page.getByRole("alert"), "no good");
  await press(page, "Dismiss");
});

step("the list has the project, the command, the use over time and a mark for denied hosts", async () => {
  await host.sh(`mkdir shop; cd shop; git init -q; printf 'one\\ntwo\\n' >notes; echo old >gone; echo built >.gitignore
    tinyvm run -d $SMALL --name agent --workspace --allow allowed.invalid ../guest.img -- sh -c 'echo "${MARKUP}"; cat; sleep 1d'
    tinyvm exec agent -- sh -c '! wget -q http://blocked.invalid/'`);
  for (const text of [/\/shop$/, MARKUP, "1 denied", /^\d+%$/, /^[1-9]\d* MiB$/]) await shows(rowOf("agent"), text);
  await until(async () => (await rowOf("agent").locator("polyline").first().getAttribute("points")).split(" ").length > 2, "a line");
  await photograph(page, "list");
  await page.getByLabel("Filter").fill("SHOP");
  assert.equal(await page.getByRole("row").count(), 2);
});

step("a denied host is allowed with a button, but never an address of the host's", async () => {
  await page.getByText("1 denied").click();
  await shows(page.getByRole("table"), "not on the allow-list");
  assert.deepEqual((await page.getByRole("cell").allInnerTexts()).slice(1, 3), ["deny", "blocked.invalid"]);
  await photograph(page, "network");
  await press(page, "Allow blocked.invalid");
  await press(dialog, "Allow");
  await shows(page, "No host waits");
  assert.equal((await call(await ownerToken(), "POST", "sandboxes/agent/allow", { rule: "127.0.0.1:22" })).status, 403);
  assert.deepEqual((await host.inspect("agent")).rules, ["allowed.invalid", "blocked.invalid"]);
});

step("a session is replayed, and a new shell takes keys, sizes, copies and pastes", async () => {
  await openTab("Terminals");
  await terminalShows(page, MARKUP);
  await press(page, "New shell");
  await terminalShows(page, "/workspace #");
  await page.keyboard.type("echo $TERM word$((6 * 7))\n");
  await terminalShows(page, "xterm-256color word42");
  await page.setViewportSize({ width: 800, height: 500 });
  await until(async () => (await page.locator(".xterm-rows > div").count()) < 20, "the terminal to shrink");
  await type(page, "echo rows=$(stty size)");
  await terminalShows(page, `rows=${await page.locator(".xterm-rows > div").count()} `);
  await page.setViewportSize({ width: 1280, height: 720 });
  await type(page, "clear; echo word$((7 * 7))");
  await terminalShows(page, /^word49/);
  await page.locator(".screen").dblclick({ position: { x: 20, y: 8 } });
  await page.keyboard.press("Control+c");
  await page.keyboard.type("echo <");
  await page.keyboard.press("Backspace");
  await page.keyboard.press("Control+v");
  await page.keyboard.type(" | rev\n");
  await terminalShows(page, "94drow");
  await photograph(page, "terminal");
  await page.keyboard.press("Control+F6");
  assert.equal(await page.locator(".screen:focus-within").count(), 0);
});

step("a terminal comes back where it was after the server has been killed", async () => {
  await type(page, "clear; echo before$((1 + 1)); until [ -e /tmp/go ]; do sleep 1; done; echo meanwhile$((1 + 2))");
  await terminalShows(page, "before2");
  await host.sh("kill -KILL $(jq .pid state/serve/address.json); tinyvm exec agent -- touch /tmp/go");
  await shows(page, "Trying again");
  await host.ticket();
  await terminalShows(page, /^before2\s*meanwhile3\s*\/workspace #\s*$/);
});

step("a flood leaves the terminal able to interrupt it", async () => {
  await type(page, "yes");
  await terminalShows(page, /^(y\s*){20}/);
  await page.keyboard.press("Control+c");
  await page.keyboard.type("echo calm$((2 + 2))\n");
  await terminalShows(page, "calm4");
});

step("the record has each command with its status, and is searched", async () => {
  await host.sh("tinyvm exec agent -- sh -c 'exit 7' needle || true");
  await openTab("Commands");
  await shows(page.getByRole("row", { name: MARKUP }), "not ended");
  await photograph(page, "commands");
  await page.getByLabel("Search").fill("Needle");
  await shows(page, /^1 of/);
  assert.match(await page.getByRole("row").last().innerText(), /\d\d:\d\d:\d\d\s+sh -c exit 7 needle\s+exit 7\s+[\d.]+\ss/);
});

step("changes are shown file by file, whatever their names and lines", async () => {
  await host.sh(`tinyvm exec agent -- sh -c 'printf "one\\n${MARKUP}\\rdiff --git a/x b/x\\n" >notes; rm gone; echo >built; echo new >"é \\"${MARKUP}"'`);
  await openTab("Changes");
  await shows(page, "+new");
  assert.deepEqual((await page.locator("summary").allInnerTexts()).map((text) => text.trim()).sort(), [`added é "${MARKUP}`, "deleted gone", "modified notes"]);
  await shows(page.locator("details", { hasText: "notes" }), `+${MARKUP}\\u000ddiff --git a/x b/x`);
  await shows(page, "Left out: 1 ");
  await photograph(page, "changes");
});

step("a preview reloads over its WebSocket, and can reach neither the page nor its token", async () => {
  await host.sh(`tinyvm cp dev_server.sh agent:/tmp/serve
    tinyvm exec -d agent -- sh -c 'echo first >/tmp/version; exec nc -ll -p 5173 -e sh /tmp/serve'`);
  await openTab("Ports");
  await press(page, "Preview 5173");
  const preview = page.frameLocator("iframe");
  await shows(preview, /first\s*listening/);
  await host.sh("tinyvm exec agent -- sh -c 'echo second >/tmp/version'");
  await shows(preview, /second\s*listening/);
  await photograph(page, "ports");
  const frame = page.frames()[1];
  assert.match(frame.url(), /^http:\/\/preview-\w+\.localhost:\d+\/$/);
  assert.equal(await frame.evaluate(() => document.cookie), "app=own");
  await assert.rejects(frame.evaluate(() => parent.localStorage.token), /SecurityError/);
  // Not even if it had the token.
  const secrets = [host.origin, await ownerToken()];
  await assert.rejects(frame.evaluate(([origin, token]) => fetch(`${origin}/web/sandboxes`, { headers: { Authorization: `Bearer ${token}` } }), secrets));
  assert.equal(await frame.evaluate(([origin, token]) => new Promise((resolve) => {
    const socket = new WebSocket(`${origin.replace("http", "ws")}/web/sandboxes/agent/terminal`, ["tinyvm", token]);
    socket.onopen = socket.onerror = (event) => resolve(event.type);
  }), secrets), "error");
  const cookies = await host.sh("tinyvm exec agent -- grep -i ^cookie /tmp/requests");
  assert.deepEqual(new Set(cookies.split(/\r?\n/)), new Set(["Cookie: app=own"]));
});

step("a link to a preview opens that alone, until it is revoked", async () => {
  const url = await makeLink("preview", "5173");
  await photograph(page, "links");
  const guest = await visit(browser, url);
  await shows(guest, /second\s*listening/);
  const Cookie = `__Host-tinyvm-preview=${tokenOf(url)}`;
  assert.equal((await ask("GET", "/", { Host: new URL(url).host, Cookie })).status, 200);
  assert.equal((await ask("GET", "/", { Host: new URL(url).host })).status, 401);
  assert.equal((await ask("POST", "/", { Host: new URL(url).host, Cookie, Origin: "http://other.localhost" })).status, 403);
  assert.equal((await ask("GET", "/", { Host: `preview-${"0".repeat(32)}.localhost`, Cookie })).status, 403);
  for (const [method, path] of [["GET", "sandboxes/agent"], ["POST", "sign-in"]]) assert.equal((await call(tokenOf(url), method, path)).status, 403);
  await revokeLink();
  await shows(guest, "cut off");
  assert.equal((await guest.reload()).status(), 401);
  await guest.context().close();
});

step("two people type in one shell, until the link is revoked", async () => {
  const url = await makeLink("type");
  const colleague = await visit(browser, url);
  await colleague.getByRole("button", { name: /: shell$/ }).click();
  await openTab("Terminals");
  await terminalShows(colleague, "calm4");
  await type(colleague, "shared=$((5 * 5)); echo set$shared");
  await terminalShows(page, "set25");
  await type(page, "echo got$shared");
  await terminalShows(colleague, "got25");
  assert(!colleague.url().includes(tokenOf(url)));
  assert.equal((await call(tokenOf(url), "POST", "sandboxes/agent/stop")).status, 403);
  const preview = JSON.parse((await call(tokenOf(url), "POST", "sandboxes/agent/preview", { port: 5173 })).text).url;
  const enter = async () => (await ask("GET", `/.tinyvm/enter?token=${tokenOf(preview)}`, { Host: new URL(preview).host })).status;
  assert.equal(await enter(), 303);
  await revokeLink();
  await shows(colleague, "Not signed in");
  assert.equal(await enter(), 401);
  await colleague.context().close();
});

step("a link to watch cannot type, however it is called", async () => {
  const url = await makeLink("watch");
  const watcher = await visit(browser, url);
  await watcher.getByRole("button", { name: /: shell$/ }).click();
  await terminalShows(watcher, "got25");
  await photograph(watcher, "watching");
  const session = parseInt(await watcher.getByRole("button", { name: /: shell$/ }).innerText());
  const sendOrders = (token, word) => watcher.evaluate(([path, token, word]) => new Promise((resolve) => {
    const socket = window.kept = new WebSocket(`ws://${location.host}${path}`, ["tinyvm", token]);
    socket.onopen = () => {
      socket.send(JSON.stringify({ rows: 5, columns: 200 }));
      socket.send(Uint8Array.from(`echo ${word} >>/tmp/typed\n`, (each) => each.charCodeAt(0)));
      resolve(socket.close());
    };
  }), [`/web/sandboxes/agent/terminal?session=${session}&read-only=false`, token, word]);
  await sendOrders(tokenOf(url), "watcher");
  await openTab("Terminals");
  await terminalShows(page, "got25");
  await type(page, "echo owner >>/tmp/typed; echo [$(cat /tmp/typed)]");
  await terminalShows(watcher, "[owner]");
  // The same calls do type, with a token that may.
  await sendOrders(await ownerToken(), "again");
  await until(async () => (await host.sh("tinyvm exec agent -- cat /tmp/typed")) === "owner\nagain", "the owner's input");
  for (const part of ["shell", "preview", "pause", "resume", "stop", "start", "fork", "snapshot", "allow", "links"])
    assert.equal((await call(tokenOf(url), "POST", `sandboxes/agent/${part}`)).status, 403, part);
  for (const [method, path] of [["DELETE", "sandboxes/agent"], ["GET", "sandboxes"], ["GET", "sandboxes/model"], ["GET", "sandboxes/agent/links"]])
    assert.equal((await call(tokenOf(url), method, path)).status, 403, path);
  const asE2b = { "X-API-Key": tokenOf(url), "X-Access-Token": tokenOf(url) };
  assert.equal((await ask("GET", "/sandboxes", asE2b)).status, 401);
  assert.equal((await ask("POST", "/process.Process/List", { ...asE2b, "E2b-Sandbox-Id": "agent" })).status, 502);
  await watcher.context().close();
});

step("a link expires, and does not pass to a later sandbox of the same name", async () => {
  const share = async (lifetime_s) => tokenOf((await call(await ownerToken(), "POST", "sandboxes/restored/links", { role: "watch", lifetime_s })).text);
  const statusWith = async (token) => (await call(token, "GET", "sandboxes/restored")).status;
  const [brief, lasting] = [await share(1), await share(3600)];
  await until(async () => (await statusWith(brief)) === 401, "the link to expire");
  await host.sh("tinyvm start restored; tinyvm stop --grace 0 restored");
  assert.equal(await statusWith(lasting), 200);
  await host.sh("tinyvm rm restored; tinyvm run $SMALL --name restored guest.img -- true");
  assert.equal(await statusWith(lasting), 401);
});

step("another host name or origin is refused, and the policy is strict", async () => {
  const Authorization = `Bearer ${await ownerToken()}`;
  for (const path of ["/", "/web/sandboxes"]) {
    assert.equal((await ask("GET", path, { Authorization, Host: "localhost:1", Origin: "http://localhost:1" })).status, 200);
    for (const wrong of [{ Host: "rebound.invalid" }, { Host: "localhost.invalid" }, { Origin: "http://127.0.0.1:1" }, { Origin: "null" }])
      assert.equal((await ask("GET", path, { Authorization, ...wrong })).status, 403, JSON.stringify(wrong));
  }
  assert.match((await ask("GET", "/")).headers["content-security-policy"], /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
  assert.equal((await call(await ownerToken(), "POST", "sandboxes", { name: "file", source: "./guest.img" })).status, 403);
});

step("work that was not pulled takes a second question to remove", async () => {
  await host.sh(`mkdir draft; cd draft; git init -q; git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m first
    tinyvm run $SMALL --name draft --branch ../guest.img -- touch work`);
  await page.goto(await host.ticket("draft"));
  await press(page, "Remove");
  await press(dialog, "Remove");
  await press(page.getByRole("dialog", { name: "Discard the work in draft?" }), "Discard");
  await rowOf("agent").waitFor();
  assert.equal(await rowOf("draft").count(), 0);
});

step("signing out ends the token", async () => {
  const token = await ownerToken();
  await press(page, "Sign out");
  await shows(page, "Not signed in");
  assert.equal((await call(token, "GET", "sandboxes")).status, 401);
});

step("behind a proxy, links and previews have the addresses that it was given", async () => {
  await host.sh(`tinyvm web --stop; rm state/serve/address.json
    tinyvm serve --listen $LISTEN --web-url HTTPS://Boxes.invalid/ --preview-url https://previews.invalid &>serve.log &
    until [ -e state/serve/address.json ]; do sleep 1; done`);
  const url = await host.ticket();
  assert.match(url, /^https:\/\/boxes\.invalid\/#key=/);
  const proxied = { Host: "boxes.invalid", Origin: "https://boxes.invalid" };
  const { token } = JSON.parse((await ask("POST", "/web/sign-in", { ...proxied, Authorization: `Bearer ${tokenOf(url)}` })).text);
  const preview = new URL(JSON.parse((await call(token, "POST", "sandboxes/agent/preview", { port: 5173 })).text).url);
  assert.match(preview.origin, /^https:\/\/preview-\w+\.previews\.invalid$/);
  assert.match((await ask("GET", "/", { Host: preview.host, Cookie: `__Host-tinyvm-preview=${tokenOf(preview.href)}` })).text, /second/);
});
