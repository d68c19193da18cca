// Usage: node mcp_official_client.mjs NODE_MODULES handshake|stateless CALLS COMMAND...
// Lists the tools of a stdio server with an official client, makes the calls, and prints both.
import { createRequire } from "node:module";

const [modules, generation, calls, command, ...args] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const [main, stdio, options] = {
  handshake: ["sdk/client/index.js", "sdk/client/stdio.js", {}],
  stateless: ["client", "client/stdio", { versionNegotiation: { mode: { pin: "2026-07-28" } } }],
}[generation];
const { Client } = require(`@modelcontextprotocol/${main}`);
const { StdioClientTransport } = require(`@modelcontextprotocol/${stdio}`);

const client = new Client({ name: "test", version: "1" }, options);
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
const { tools } = await client.listTools();
const results = [];
for (const [name, given] of JSON.parse(calls)) {
  results.push(await client.callTool({ name, arguments: given }));
}
await client.close();
console.log(JSON.stringify({ tools, results }));
