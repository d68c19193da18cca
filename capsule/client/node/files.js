// fs.read, fs.list and fs.write, under the names of node:fs.
'use strict';

const { finished, pipeline } = require('node:stream/promises');
const { chunksOf, decode, gather } = require('./data');
const { Pipe } = require('./pipe');

/** @import { Data, Encoding, FileOptions, Input, Path, WritableFile } from './index' */

/**
 * An option of node:fs that does nothing here, such as the flag "wx", must not pass unnoticed.
 * @param {Encoding | FileOptions | undefined} given
 * @param {string[]} known
 * @returns {FileOptions & {flag?: string, flags?: string, withFileTypes?: boolean}}
 */
function optionsOf(given, ...known) {
  const options = given && typeof given === 'object' ? given : { encoding: given };
  for (const [name, value] of Object.entries(options))
    if (value !== undefined && !['encoding', 'signal', ...known].includes(name))
      throw new TypeError(`the broker has no use for the option "${name}"`);
  return options;
}

/** @param {string} flag */
function appends(flag) {
  if (flag !== 'w' && flag !== 'a') throw new TypeError(`the flag is "w" or "a", and not "${flag}"`);
  return flag === 'a';
}

/**
 * @param {Path} path
 * @param {Encoding | FileOptions} [options]
 */
function createReadStream(path, options) {
  const { encoding, signal } = optionsOf(options);
  return new Pipe('fs.read', [path], { signal }).readable({ encoding: encoding ?? undefined });
}

/**
 * @param {Path} path
 * @param {Encoding | FileOptions} [options]
 */
function createWriteStream(path, options) {
  const { encoding, flags = 'w', signal } = optionsOf(options, 'flags');
  const append = appends(flags);
  // Before the call, which empties the file.
  if (encoding && !Buffer.isEncoding(encoding)) throw new TypeError(`unknown encoding: ${encoding}`);
  const stream = new Pipe('fs.write', [path], { append, signal }).writable();
  return stream.setDefaultEncoding(encoding ?? 'utf8');
}

/**
 * @param {Path} path
 * @param {Encoding | FileOptions} [options]
 */
async function readFile(path, options) {
  const { encoding, signal } = optionsOf(options);
  return decode(await gather(createReadStream(path, { signal })), encoding);
}

/**
 * @param {Path} path
 * @param {Input} data
 * @param {Encoding | FileOptions} [options]
 */
async function writeFile(path, data, options) {
  const { flag, ...others } = optionsOf(options, 'flag');
  const chunks = chunksOf(data);
  await pipeline(chunks, createWriteStream(path, Object.assign(others, { flags: flag })));
}

/**
 * @param {Path} path
 * @param {Input} data
 * @param {Encoding | FileOptions} [options]
 */
async function appendFile(path, data, options) {
  await writeFile(path, data, Object.assign({ flag: 'a' }, optionsOf(options)));
}

/**
 * @param {Path} path
 * @param {Encoding | FileOptions} [options]
 * @returns {Promise<any[]>} of what follows from the options, as index.d.ts says
 */
async function readdir(path = '.', options) {
  const { encoding, signal, withFileTypes } = optionsOf(options, 'withFileTypes');
  const listing = await gather(new Pipe('fs.list', [path], { signal }).readable());

  return listing.toString('latin1').split('\0').slice(0, -1).map((entry) => {
    const bytes = Buffer.from(entry.replace(/\/$/, ''), 'latin1');
    const name = String(encoding) === 'buffer' ? bytes : bytes.toString(encoding ?? 'utf8');
    return withFileTypes ? { name, isDirectory: () => entry.endsWith('/') } : name;
  });
}

/**
 * A file in a drop box is a socket, and only closing it tells whether the broker kept the bytes.
 * @param {Pipe} pipe
 * @returns {WritableFile}
 */
function dropFile(pipe) {
  const stream = pipe.writable().on('error', () => {});
  /** @type {(data: Data) => Promise<{bytesWritten: number}>} */
  const write = (data) => new Promise((resolve, reject) => {
    stream.write(data, (error) =>
      error ? reject(error) : resolve({ bytesWritten: Buffer.byteLength(data) }));
  });
  return {
    write,
    writeFile: async (data) => void await write(data),
    close: () => finished(stream.end()),
  };
}

/**
 * @param {Path} path
 * @param {string} flag
 * @param {{signal?: AbortSignal}} options
 * @returns {Promise<any>} what follows from `flag`, as index.d.ts says
 */
async function open(path, flag = 'r', { signal } = {}) {
  const append = flag !== 'r' && appends(flag);
  const pipe = new Pipe(flag === 'r' ? 'fs.read' : 'fs.write', [path], { append, hold: true, signal });
  return await pipe.reopen(append) ?? dropFile(pipe);
}

module.exports = { appendFile, createReadStream, createWriteStream, open, readFile, readdir, writeFile };
