// One call to the broker. Node cannot receive a descriptor, so `portero call --pipe` makes the call
// and relays its bytes; docs/protocol.md has the exchange. Ending that process withdraws the call.
'use strict';

const { spawn } = require('node:child_process');
const fs = require('node:fs');
const { Duplex, Readable, Writable } = require('node:stream');
const { fileURLToPath } = require('node:url');
const { getSystemErrorName } = require('node:util');
const { failure } = require('./data');

/** @import { Data, Outcome, Path } from './index' */
/** @typedef {{handle: number, fd: number, url: string}} Granted */
/**
 * @typedef {{refused: boolean, error: number, outcome: Outcome, rule: string, message: string,
 *            status: number, seq: number}} Ending
 */

const PROGRAM = '/run/portero/bin/portero';
const MAX_REQUEST = 2 * 1024 * 1024;
const [FILE, DIRECTORY] = [1, 2]; // of Reply.Handle in proto/agent.proto

class Refused extends Error {
  name = /** @type {const} */ ('Refused');
  code = /** @type {const} */ ('EACCES');

  /**
   * @param {Outcome} outcome
   * @param {string} rule
   * @param {string} message
   */
  constructor(outcome, rule, message, seq = 0) {
    super(message);
    this.outcome = outcome;
    this.rule = rule;
    this.seq = seq;
  }
}

function notInCapsule() {
  return failure('ENOTCONN', 'this only works inside a capsule: portero run -- COMMAND');
}

/**
 * A `bytes` field of a protobuf message.
 * @param {number} number
 * @param {Path} value
 */
function field(number, value) {
  if (value instanceof URL) value = value.protocol === 'file:' ? fileURLToPath(value) : value.href;
  if (typeof value !== 'string' && !(value instanceof Uint8Array))
    throw new TypeError(`an argument is a string or bytes, and not ${typeof value}`);
  const bytes = Buffer.from(value);
  const head = [number << 3 | 2];
  let length = bytes.length;
  for (; length > 0x7f; length >>>= 7) head.push(length & 0x7f | 0x80);
  return Buffer.concat([Buffer.from([...head, length]), bytes]);
}

/**
 * The frame of a Call of proto/agent.proto.
 * @param {string} tool
 * @param {readonly Path[]} args
 * @param {Data} body
 * @param {boolean} append
 */
function frame(tool, args, body, append) {
  const bytes = Buffer.concat([Buffer.alloc(4), field(1, tool), ...args.map((arg) => field(2, arg)),
    field(3, body), Buffer.from([5 << 3, Number(append)])]);
  if (bytes.length > MAX_REQUEST) throw failure('E2BIG', 'a call and its input may be 2 MiB at most');
  bytes.writeUInt32BE(bytes.length - 4);
  return bytes;
}

/** @param {Ending | undefined} ending */
function errorOf(ending) {
  if (!ending) return failure('ECONNRESET', 'the call was ended before it had an answer');
  if (ending.refused) return new Refused(ending.outcome, ending.rule, ending.message, ending.seq);
  return ending.error ? failure(getSystemErrorName(-ending.error), ending.message) : null;
}

class Pipe {
  /**
   * @param {string} tool
   * @param {readonly Path[]} args
   * @param {{body?: Data, append?: boolean, hold?: boolean, signal?: AbortSignal}} options
   */
  constructor(tool, args, { body = '', append = false, hold = false, signal } = {}) {
    const request = frame(tool, args, body, append);
    signal?.throwIfAborted();
    // In a session of its own, so that a Ctrl-C which this program handles ends no call.
    this.child = spawn(PROGRAM, ['call', hold ? '--pipe=hold' : '--pipe'],
      { stdio: ['pipe', 'pipe', 'pipe', 'pipe'], detached: true });
    this.writes = tool === 'fs.write';
    const control = /** @type {Duplex | undefined} */ (this.child.stdio?.[3]);
    const abort = () => this.end();
    let said = '';

    /** @type {Promise<Ending>} once its output has been read */
    this.ended = new Promise((resolve, reject) => {
      this.child.on('error', (/** @type {NodeJS.ErrnoException} */ error) =>
        reject(error.code === 'ENOENT' ? notInCapsule() : error));
      this.child.on('close', () => {
        signal?.removeEventListener('abort', abort);
        const ending = said.split('\n').slice(0, -1).map((line) => JSON.parse(line))
          .find((report) => 'error' in report);
        const error = !ending && signal?.aborted ? signal.reason : errorOf(ending);
        if (error) reject(error);
        else resolve(ending);
      });
    });
    /** @type {Promise<Granted>} once the broker has handed out a descriptor */
    this.granted = new Promise((resolve, reject) => {
      control?.setEncoding('utf8').on('data', (text) => {
        said += text;
        const first = said.includes('\n') && JSON.parse(said.slice(0, said.indexOf('\n')));
        if (first && 'handle' in first) resolve(first);
      });
      this.ended.then(() => reject(failure('EPROTO', 'the broker sent no descriptor')), reject);
    });
    this.granted.catch(() => {});
    signal?.addEventListener('abort', abort);
    // Why a write failed is in the last report.
    this.child.stdin?.on('error', () => {});
    control?.on('error', () => {}).write(request);
  }

  /** Withdraws the call, or lets go of what it yielded. */
  end() {
    this.child.kill('SIGKILL');
    this.child.stdout?.destroy();
    this.child.stderr?.destroy();
  }

  /**
   * The call's output, which ends only if the call did so well.
   * @template {Readable} Stream
   * @param {Stream} stream
   * @param {Readable | undefined} source
   */
  #feed(stream, source) {
    source?.on('data', (chunk) => stream.push(chunk) || source.pause());
    stream._read = () => source?.resume();
    this.ended.then(() => stream.push(null), (error) => stream.destroy(error));
    return stream;
  }

  /** @type {(error: Error | null, done: (error: Error | null) => void) => void} */
  #destroy = (error, done) => {
    this.end();
    done(error);
  };

  /** @type {(chunk: Buffer, encoding: string, done: (error?: Error | null) => void) => void} */
  #write = (chunk, _, done) => {
    this.child.stdin?.write(chunk, (error) =>
      error ? this.ended.then(() => done(error), done) : done());
  };

  /** @param {{encoding?: BufferEncoding}} options */
  readable({ encoding } = {}, source = this.child.stdout) {
    return this.#feed(new Readable({ encoding, destroy: this.#destroy }), source);
  }

  /** It finishes only once the broker has kept everything. */
  writable() {
    const stream = new Writable({
      write: this.#write,
      destroy: this.#destroy,
      final: (done) => {
        this.child.stdin?.end();
        this.ended.then(() => done(), done);
      },
    });
    this.ended.catch((error) => stream.destroy(error));
    return stream;
  }

  duplex() {
    return this.#feed(new Duplex({
      allowHalfOpen: false,
      write: this.#write,
      destroy: this.#destroy,
      final: (done) => {
        this.child.stdin?.end();
        done();
      },
    }), this.child.stdout);
  }

  /**
   * With `hold`: the file or folder, opened again through the process that holds it, which keeps it
   * on the broker's mount. Null for a socket.
   */
  async reopen(append = false) {
    const { handle, fd } = await this.granted;
    const { O_APPEND, O_RDONLY, O_WRONLY } = fs.constants;
    if (handle !== FILE && handle !== DIRECTORY) return null;
    try {
      return await fs.promises.open(`/proc/${this.child.pid}/fd/${fd}`,
        this.writes && handle === FILE ? O_WRONLY | (append ? O_APPEND : 0) : O_RDONLY);
    } finally {
      this.end();
    }
  }
}

module.exports = { MAX_REQUEST, PROGRAM, Pipe, Refused, notInCapsule };
