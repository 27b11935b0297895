// Runs a command in the background, pauses its sandbox between two turns, and finds it still there.
import { Sandbox } from "e2b";

const first = await Sandbox.create({ metadata: { user: "example" } });
const reader = await first.commands.run('read name; echo "hello, $name" >greeting', { background: true, stdin: true });
await reader.disconnect();
await first.pause();

// A later turn, perhaps in another process, knows only whose sandbox it wants.
const [found] = await Sandbox.list({ query: { metadata: { user: "example" } } }).nextItems();
if (!found) throw new Error("the sandbox is gone");
const second = await Sandbox.connect(found.sandboxId);
const resumed = await second.commands.connect(reader.pid);
await second.commands.sendStdin(reader.pid, "world\n");
await resumed.wait();
console.log((await second.files.read("greeting")).trim());
await second.kill();
