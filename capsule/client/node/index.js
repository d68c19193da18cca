// Portero from Node: calls to the broker inside a capsule, and runs started from the host.
// index.d.ts describes each. Nothing here enforces anything: the broker decides every call.
'use strict';

const { acquire, call, connect, execute, mcp, query, sendMail, terminal, tools } = require('./calls');
const { appendFile, createReadStream, createWriteStream, open, readFile, readdir, writeFile } =
  require('./files');
const { changes, records } = require('./host');
const { Refused } = require('./pipe');
const { delegate, run, start } = require('./run');
const { get, request } = require('./web');

// `import` finds the names only in a plain list like this one.
module.exports = {
  Refused, acquire, appendFile, call, changes, connect, createReadStream, createWriteStream, delegate,
  execute, get, mcp, open, query, readFile, readdir, records, request, run, sendMail, start, terminal,
  tools, writeFile,
};
