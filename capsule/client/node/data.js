// Bytes, text, streams and JSON, as calls take and give them.
'use strict';

const { randomUUID } = require('node:crypto');
const { pipeline } = require('node:stream/promises');

/** @import { Data, Encoding, Input } from './index' */

/**
 * An error in the manner of Node's own.
 * @param {string} code
 * @param {string} message
 * @returns {NodeJS.ErrnoException}
 */
function failure(code, message) {
  return Object.assign(new Error(`${code}: ${message}`), { code });
}

/**
 * @param {unknown} input
 * @returns {input is Data}
 */
function isData(input) {
  return typeof input === 'string' || input instanceof Uint8Array;
}

/**
 * @param {Input} input
 * @returns {Iterable<Data> | AsyncIterable<Data>}
 */
function chunksOf(input) {
  if (isData(input)) return [input];
  if (Symbol.asyncIterator in Object(input) || Symbol.iterator in Object(input)) return input;
  throw new TypeError('data is a string, bytes, or a stream of them');
}

/**
 * All of an input, or its start and a little more if it is longer than `most`.
 * @param {Input} input
 */
async function gather(input, most = Infinity) {
  const kept = [];
  let length = 0;
  for await (const chunk of chunksOf(input)) {
    kept.push(typeof chunk === 'string' ? Buffer.from(chunk) : chunk);
    if ((length += kept[kept.length - 1].length) > most) break;
  }
  return Buffer.concat(kept);
}

/**
 * Writes a stream to `output` if there is one, and otherwise keeps it.
 * @param {NodeJS.ReadableStream} stream
 * @param {NodeJS.WritableStream} [output]
 */
async function deliver(stream, output) {
  if (!output) return gather(stream);
  await pipeline(stream, output);
  return Buffer.alloc(0);
}

/**
 * @param {Buffer} bytes
 * @param {Encoding} [encoding]
 * @returns {any} which of the two follows from `encoding`, as index.d.ts says
 */
function decode(bytes, encoding) {
  return encoding ? bytes.toString(encoding) : bytes;
}

/**
 * JSON.parse, but an integer that a number cannot hold becomes a bigint.
 * @param {string} text
 */
function parseExactly(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const mark = randomUUID();
  const marked = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token);
  return JSON.parse(marked, (_, value) =>
    typeof value === 'string' && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value);
}

/**
 * JSON.stringify, but a bigint is a number, and bytes are a database's blob.
 * @param {unknown} whole
 */
function stringifyExactly(whole) {
  const mark = randomUUID();
  const marked = JSON.stringify(whole, function (key, value) {
    if (this[key] instanceof Uint8Array) return { base64: Buffer.from(this[key]).toString('base64') };
    return typeof value === 'bigint' ? `${mark}${value}` : value;
  });
  return marked.replace(new RegExp(`"${mark}(-?\\d+)"`, 'g'), '$1');
}

/**
 * @param {Buffer} lines
 * @param {(line: string) => any} parse
 */
function parseLines(lines, parse = JSON.parse) {
  const values = [];
  for (let at = 0, end; (end = lines.indexOf('\n', at)) >= 0; at = end + 1)
    values.push(parse(lines.toString('utf8', at, end)));
  return values;
}

/**
 * @param {unknown} words
 * @param {string} name
 */
function requireList(words, name) {
  if (!Array.isArray(words)) throw new TypeError(`${name} is a list of words, never a shell string`);
}

module.exports = {
  chunksOf, decode, deliver, failure, gather, isData, parseExactly, parseLines, requireList,
  stringifyExactly,
};
