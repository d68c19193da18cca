// A function for each tool, but for those of files and the web.
'use strict';

const { pipeline } = require('node:stream/promises');
const { chunksOf, decode, deliver, failure, gather, isData, parseExactly, parseLines, requireList,
  stringifyExactly } = require('./data');
const { writeFile } = require('./files');
const host = require('./host');
const { MAX_REQUEST, PROGRAM, Pipe, notInCapsule } = require('./pipe');
const web = require('./web');

/** @import { Abortable, CallOptions, Input, Params, Path, TerminalOptions } from './index' */

/**
 * Input that goes with the request is whole before anything is asked, so that a stream which fails
 * sends no half of a mail.
 * @param {string} tool
 * @param {readonly Path[]} args
 * @param {CallOptions} options
 */
async function ask(tool, args, { input = '', signal }) {
  return new Pipe(tool, args, { body: await gather(input, MAX_REQUEST), signal });
}

/**
 * @param {string} tool
 * @param {readonly Path[]} args
 * @param {CallOptions} options
 */
async function perform(tool, args, options) {
  return deliver((await ask(tool, args, options)).readable(), options.output);
}

/**
 * @param {string} target
 * @param {Abortable} options
 */
async function connect(target, { signal } = {}) {
  const pipe = new Pipe('net.connect', [target], { signal });
  const stream = pipe.duplex().on('error', () => {});
  await pipe.granted;
  return stream.removeAllListeners('error');
}

/**
 * @param {string} tool
 * @param {Path[]} args
 */
async function acquire(tool, ...args) {
  const pipe = new Pipe(tool, args, { hold: true });
  const socket = tool.startsWith('fs.') ? null : pipe.duplex().on('error', () => {});
  return await pipe.reopen() ?? socket?.removeAllListeners('error') ?? pipe.writable();
}

/**
 * @param {string | readonly string[]} to
 * @param {string} subject
 * @param {Input} body
 * @param {Abortable} options
 */
async function sendMail(to, subject, body, { signal } = {}) {
  await perform('mail.send', [[to].flat().join(', '), subject], { input: body, signal });
}

/**
 * @param {string} tool
 * @param {readonly Path[]} argv
 * @param {TerminalOptions} options
 */
async function command(tool, argv, options) {
  requireList(argv, 'argv');
  const pipe = await ask(tool, argv, options);
  const [stdout, stderr, { status }] = await Promise.all([
    deliver(pipe.readable(), options.stdout),
    deliver(pipe.readable({}, pipe.child.stderr), options.stderr),
    pipe.ended,
  ]);
  return { status, stdout: decode(stdout, options.encoding), stderr: decode(stderr, options.encoding) };
}

/**
 * @param {readonly Path[]} argv
 * @param {TerminalOptions} options
 */
async function terminal(argv, options = {}) {
  return command('terminal.run', argv, options);
}

/** @param {string} tool */
function statement(tool) {
  /** @type {(database: string, sql: string, params?: Params, options?: Abortable) => Promise<any[]>} */
  return async (database, sql, params, { signal } = {}) => {
    const args = params ? [database, sql, stringifyExactly(params)] : [database, sql];
    return parseLines(await perform(tool, args, { signal }), parseExactly);
  };
}

/**
 * @param {string} server
 * @param {string} tool
 * @param {object} args
 * @param {Abortable} options
 */
async function mcp(server, tool, args = {}, { signal } = {}) {
  const result = await perform(`mcp.${server}`, [tool], { input: stringifyExactly(args), signal });
  return parseExactly(String(result));
}

async function tools({ servers = false } = {}) {
  const words = servers ? ['--servers'] : [];
  const described = await host.command({ program: PROGRAM }, 'tools', words).catch((error) => {
    throw error.code === 'ENOENT' ? notInCapsule() : error;
  });
  return JSON.parse(String(described));
}

/**
 * @param {string} tool
 * @param {(Path | readonly Path[] | CallOptions)[]} rest
 */
async function call(tool, ...rest) {
  const last = rest.at(-1);
  const hasOptions = last && !isData(last) && !Array.isArray(last) && !(last instanceof URL);
  const options = /** @type {CallOptions} */ (hasOptions ? rest.pop() : {});
  const args = /** @type {Path[]} */ (rest.flat());
  const { input = '', output, signal } = options;

  if (tool === 'terminal.run' || tool === 'agent.run') { // the input of the second is its grant
    const ended = await command(tool, args, { input, stdout: output, signal });
    if (ended.status)
      throw Object.assign(failure('EIO', `the command exited with status ${ended.status}`), ended);
    return ended.stdout;
  }
  if (args.length === { 'web.get': 1, 'web.request': 2 }[tool]) {
    const { status, body } = await (tool === 'web.get' ? web.get(String(args[0]), { output, signal })
      : web.request(String(args[0]), String(args[1]), { body: input, output, signal }));
    if (status >= 400) throw failure('EIO', `the server answered with status ${status}`);
    return body;
  }
  if (tool === 'net.connect' && args.length === 1) {
    const chunks = chunksOf(input), stream = await connect(String(args[0]), { signal });
    return (await Promise.all([deliver(stream, output), pipeline(chunks, stream)]))[0];
  }
  if (tool !== 'fs.write' || args.length !== 1) return perform(tool, args, options);
  await writeFile(args[0], input, { signal });
  return Buffer.alloc(0);
}

const query = statement('db.query'), execute = statement('db.write');

module.exports = { acquire, call, connect, execute, mcp, query, sendMail, terminal, tools };
