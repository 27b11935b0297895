// The examples of docs/serve.md, with E2B's own SDKs.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { buildSync } from "esbuild";
import { BUILD, PATIENCE_MS, startHost } from "./harness.mjs";

const KEY = "e2b_0123456789abcdef";
const host = await startHost();
after(host.end);

// The SDKs run everything through /bin/bash.
await host.sh(`tinyvm run $SMALL --name model guest.img -- sh -c 'printf "#!/bin/sh\\nexec sh \\"\\$@\\"\\n" >/bin/bash; chmod 755 /bin/bash'
  tinyvm image export model base.img
  printf '[sandbox]\\nmem = 128M\\nboot-timeout = 10m\\n' >settings.ini
  TINYVM_API_KEY=${KEY} tinyvm serve --listen $LISTEN --template ./base.img --config settings.ini &>serve.log &
  until grep -q KEY serve.log; do kill -0 $!; sleep 1; done`);

function run(program, ...argv) {
  const env = { PATH: process.env.PATH, PYTHONPATH: `${BUILD}/tests/clients/python`, E2B_API_KEY: KEY, E2B_API_URL: host.origin, E2B_SANDBOX_URL: host.origin };
  return execFileSync(program, argv, { env, timeout: 3 * PATIENCE_MS }).toString();
}

test("the Python example grades each submission in a copy of its own", () => {
  assert.equal(run("python3", "examples/service/grade.py"), "right passed\nwrong failed\n");
});

test("the TypeScript example finds its command after a pause", () => {
  const [{ text }] = buildSync({ entryPoints: ["examples/service/turns.mts"], write: false }).outputFiles;
  assert.equal(run(process.execPath, "--input-type=module", "-e", text), "hello, world\n");
});
