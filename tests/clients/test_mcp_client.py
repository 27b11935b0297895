"""The official MCP client, with each of the protocol's two openings."""

import json
import os
import subprocess

from harness import IMAGE, PATIENCE, SMALL, TINYVM, Case

SESSION = """
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { mode, timeout, server } = JSON.parse(process.argv[1]);
const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode, probe: { timeoutMs: timeout } } });
await client.connect(new StdioClientTransport({ ...server, env: process.env }), { timeout });
const seen = [client.getNegotiatedProtocolVersion(), (await client.listTools()).tools.length];
for (const [name, given] of [["write_file", { path: "a", content: "first" }], ["snapshot", { name: "s" }],
                             ["run", { command: "rm a; exit 3" }], ["restore", { name: "s" }], ["read_file", { path: "a" }]]) {
  const result = await client.callTool({ name, arguments: given }, { timeout });
  seen.push([result.isError, result.content[0].text]);
}
await client.close();
console.log(JSON.stringify(seen));
"""


class OfficialClient(Case):
    def check(self, mode, version):
        given = {"mode": mode, "timeout": PATIENCE * 1000,
                 "server": {"command": TINYVM, "args": ["mcp", *SMALL, "--net", "none", IMAGE]}}
        output = subprocess.check_output(
            [os.environ["TINYVM_TEST_NODE"], "--input-type=module", "-e", SESSION, json.dumps(given)],
            cwd=os.environ["TINYVM_TEST_CLIENTS"], env=self.env, timeout=PATIENCE)
        agreed, tool_count, _, _, failed, _, read = json.loads(output)
        self.assertEqual((agreed, tool_count, failed, read), (version, 9, [True, "[exit status 3]"], [False, "first"]))

    def test_it_opens_with_initialize(self):
        self.check("legacy", "2025-11-25")

    def test_it_opens_with_discover(self):
        self.check("auto", "2026-07-28")
