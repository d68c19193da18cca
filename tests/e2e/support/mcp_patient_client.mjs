// Usage: node mcp_patient_client.mjs NODE_MODULES sdk|client WAYS COMMAND...
// Asks to send one mail with each of WAYS, which are options of callTool as JavaScript, all at once.
// Prints how each call ended.
import { createRequire } from 'node:module';
import { runInThisContext } from 'node:vm';

const [modules, library, ways, command, ...args] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const [main, stdio] = library === 'sdk' ? ['sdk/client/index.js', 'sdk/client/stdio.js']
  : ['client', 'client/stdio'];
const { Client } = require(`@modelcontextprotocol/${main}`);
const { StdioClientTransport } = require(`@modelcontextprotocol/${stdio}`);

const client = new Client({ name: 'test', version: '1' });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
await Promise.all(runInThisContext(ways).map(async (options, index) => {
  const call = { name: 'mail_send', arguments: { to: 'ana@example.com', subject: `${index}`, body: '' } };
  const result = library === 'sdk' ? client.callTool(call, undefined, options) : client.callTool(call, options);
  console.log(await result.then(({ isError }) => isError ? 'refused' : 'sent', (error) => error.message));
}));
await client.close();
