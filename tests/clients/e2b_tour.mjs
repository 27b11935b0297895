// Takes the e2b package through each feature. It prints a line for each that works.
import assert from "node:assert/strict";
import { CommandExitError, NotFoundError, Sandbox, TimeoutError } from "e2b";

const options = { timeoutMs: 3600_000, requestTimeoutMs: process.argv.at(-1) * 1000 };
const metadata = { job: "a&b=c é" };

const features = {
  async commands(box) {
    const done = await box.commands.run("echo $A $B $(id -un) $PWD; echo é >&2", { envs: { B: "2" } });
    assert.deepEqual([done.stdout, done.stderr], ["1 2 user /home/user\n", "é\n"]);
    await assert.rejects(box.commands.run("exit 3"), { exitCode: 3 });
    await assert.rejects(box.commands.run("sleep 1000", { timeoutMs: 1000 }), TimeoutError);
  },
  async background(box) {
    const cat = await box.commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
    await cat.disconnect();
    const again = await box.commands.connect(cat.pid, { timeoutMs: 0 });
    await box.commands.sendStdin(cat.pid, "hello");
    await box.commands.closeStdin(cat.pid);
    assert.equal((await again.wait()).stdout, "hello");
    const sleeper = await box.commands.run("sleep 1000", { background: true, timeoutMs: 0 });
    assert(await sleeper.kill());
    await assert.rejects(sleeper.wait(), CommandExitError);
  },
  async terminal(box) {
    let seen = "";
    const shell = await box.pty.create({ rows: 10, cols: 50, timeoutMs: 0, onData: (data) => (seen += Buffer.from(data)) });
    await box.pty.resize(shell.pid, { rows: 33, cols: 77 });
    await box.pty.sendInput(shell.pid, Buffer.from("stty size; exit\n"));
    await shell.wait();
    assert.match(seen, /33 77/);
  },
  async files(box) {
    await box.files.write([{ path: "x/empty", data: "" }, { path: "x/y/é z", data: "z" }]);
    await box.files.write("packed", "p".repeat(200_000), { gzip: true });
    assert.equal(await box.files.read("packed"), "p".repeat(200_000));
    assert.deepEqual((await box.files.list("x", { depth: 2 })).map((each) => each.name), ["empty", "y", "é z"]);
    assert.equal((await box.files.rename("x/y", "w")).path, "/home/user/w");
    assert.equal(await (await fetch(await box.downloadUrl("w/é z", { useSignatureExpiration: 600 }))).text(), "z");
    await box.files.remove("w");
    await assert.rejects(box.files.getInfo("w"), NotFoundError);
  },
  async watching(box) {
    let tell;
    const told = new Promise((resolve) => (tell = resolve));
    const watch = await box.files.watchDir("/tmp", tell, { timeoutMs: 0 });
    await box.files.write("/tmp/watched", "1");
    assert.equal((await told).name, "watched");
    await watch.stop();
  },
  async pausing(box) {
    await box.pause();
    assert.equal((await box.getInfo()).state, "paused");
    assert(await (await Sandbox.connect(box.sandboxId, options)).isRunning());
    assert.equal((await box.getMetrics())[0].memTotal, 128 << 20);
  },
  async snapshots(box) {
    await box.files.write("kept", "saved");
    const { snapshotId } = await box.createSnapshot();
    const clones = [await Sandbox.create(snapshotId, { metadata, ...options }), ...(await box.fork(options))];
    assert.equal((await Sandbox.list({ query: { metadata } }).nextItems()).length, 3);
    for (const clone of clones) {
      assert.equal(await clone.files.read("kept"), "saved");
      await clone.kill();
    }
    assert(await Sandbox.deleteSnapshot(snapshotId));
  },
  async network() {
    const box = await Sandbox.create({ allowInternetAccess: false, ...options });
    await box.updateNetwork({ allowOut: ["b.example"], denyOut: ["0.0.0.0/0"] });
    assert.deepEqual((await box.getInfo()).network.allowOut, ["b.example"]);
    await box.kill();
  },
  async ending(box) {
    assert(await box.kill());
    assert(!(await box.isRunning()));
  },
};

const sandbox = await Sandbox.create({ envs: { A: "1" }, metadata, ...options });
for (const [name, feature] of Object.entries(features)) {
  await feature(sandbox).then(() => console.log(name), console.error);
}
