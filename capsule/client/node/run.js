// Starting runs from the host: `portero run --status-fd`, the lines that it writes, and answers.
'use strict';

const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const { createInterface } = require('node:readline');
const { PassThrough, Readable } = require('node:stream');
const { pipeline } = require('node:stream/promises');
const { setImmediate } = require('node:timers/promises');
const { chunksOf, decode, failure, gather, requireList } = require('./data');
const { command, explainStart, programOf, recorded } = require('./host');
const { PROGRAM, Refused, notInCapsule } = require('./pipe');

/** @import { AnswerOptions, ApprovalEvent, ExitEvent, Run, RunEvent } from './index' */
/** @import { DelegateOptions, Grant, RunOptions, StartOptions, Store } from './index' */

const MAX_UNREAD = 10_000; // events; past that, refusals are only in the record

/**
 * A file without a name, so that nothing can change it or leave it behind.
 * @param {object} grant
 */
function grantFile(grant) {
  const text = JSON.stringify(grant), folder = fs.mkdtempSync(`${os.tmpdir()}/portero-`);
  try {
    fs.writeFileSync(`${folder}/grant`, text, { mode: 0o600 });
    return fs.openSync(`${folder}/grant`, 'r');
  } finally {
    fs.rmSync(folder, { recursive: true });
  }
}

/**
 * @param {readonly string[]} argv
 * @param {StartOptions} options
 */
function launch(argv, { grant, options = [], stdio = 'pipe', cwd, env, program, system }) {
  const file = grant && typeof grant === 'object' ? [grantFile(grant)] : [];
  const chosen = grant === undefined ? [] : ['--grant', file.length ? '/dev/fd/4' : String(grant)];
  const [input, output, errors] = typeof stdio === 'string' ? [stdio, stdio, stdio] : stdio;

  try {
    return spawn(programOf({ program }),
      ['run', '--status-fd', '3', ...system ? ['--system'] : [], ...chosen, ...options, '--', ...argv],
      { cwd, env, stdio: [input, output, errors, 'pipe', ...file] });
  } finally {
    file.forEach((fd) => fs.closeSync(fd));
  }
}

/**
 * @param {Store} store
 * @param {'approve' | 'reject'} verb
 * @param {string | ApprovalEvent} request
 * @param {AnswerOptions} options
 */
async function answer(store, verb, request, { approver = '', reason = '' } = {}) {
  const which = typeof request === 'string' ? ['--', request] : ['--sha256', request.sha256, request.id];
  await command(store, verb, [`--approver=${approver}`, `--reason=${reason}`, ...which]);
}

/**
 * Only a plain yes approves. If no answer comes of the callback, that is reported and the request
 * is rejected; but it is no fault that a request has stopped waiting meanwhile.
 * @param {Store} store
 * @param {ApprovalEvent} request
 * @param {NonNullable<StartOptions['onApproval']>} decide
 * @param {AbortSignal} signal
 * @param {(error: unknown) => void} report
 */
async function consult(store, request, decide, signal, report) {
  let decided = false;
  try {
    const given = await decide(request, signal);
    if (given === undefined || signal.aborted) return;
    const verdict = typeof given === 'boolean' ? { approve: given } : given;
    if (typeof verdict?.approve !== 'boolean')
      throw new TypeError('onApproval returns true, false, {approve, approver, reason} or nothing');
    decided = true;
    await answer(store, verdict.approve ? 'approve' : 'reject', request, verdict);
  } catch (error) {
    if (signal.aborted) return;
    const waits = await command(store, 'approvals', ['--json', request.id]).then(Boolean, () => false);
    if (waits || !decided) report(error);
    if (waits) await answer(store, 'reject', request).catch(() => {});
  }
}

/**
 * Hands each event to the callbacks and to `queue`, up to the last.
 * @param {Readable} status
 * @param {Store} store
 * @param {StartOptions} options
 * @param {Readable} queue
 * @param {(id: string) => void} onStart
 */
async function follow(status, store, { onApproval, onEvent }, queue, onStart) {
  /** @type {Map<string, AbortController>} */
  const asked = new Map();
  /** @type {unknown[]} */
  const errors = [];
  const report = (/** @type {unknown} */ error) => errors[0] ??= error;
  /** @type {ExitEvent | undefined} */
  let exit;

  for await (const line of createInterface({ input: status })) {
    /** @type {RunEvent} */
    let event;
    try {
      event = JSON.parse(line);
    } catch {
      continue; // the last, if `portero run` was killed while it wrote
    }
    if (event.event === 'start') {
      onStart(event.run ?? ''); // a sub-agent's `env` may lack it
      await setImmediate(); // so that a callback can use the run that start() returns
    }
    if (event.event === 'exit') exit = event;
    if (event.event === 'answer') {
      asked.get(event.id)?.abort();
      asked.delete(event.id);
    }
    if (event.event !== 'refusal' || queue.readableLength < MAX_UNREAD) queue.push(event);
    if (onEvent) (async () => onEvent(event))().catch(report);
    if (event.event === 'approval' && onApproval) {
      const controller = new AbortController();
      asked.set(event.id, controller);
      consult(store, event, onApproval, controller.signal, report);
    }
  }
  asked.forEach((controller) => controller.abort());
  queue.push(null);
  return { exit, errors };
}

/**
 * Node throws away what nobody has begun to read when a child exits.
 * @param {Readable | null} stream
 */
function kept(stream) {
  return stream && stream.pipe(new PassThrough()).on('close', () => stream.destroy());
}

/**
 * @param {readonly string[]} argv
 * @param {StartOptions} options
 * @returns {Promise<Run>}
 */
async function start(argv, options = {}) {
  const { cwd, env, program, signal } = options;
  requireList(argv, 'the command');
  requireList(options.options ?? [], 'options');
  signal?.throwIfAborted();
  const store = { cwd, env, program, system: options.system || options.options?.includes('--system') };
  const child = launch(argv, options);
  await once(child, 'spawn').catch((error) => Promise.reject(explainStart(error)));

  const stdout = kept(child.stdout), stderr = kept(child.stderr), exited = once(child, 'exit');
  const queue = new Readable({ objectMode: true, read() {} });
  const abort = () => child.kill();
  /** @type {(id: string) => void} */
  let onStart = () => {};
  /** @type {Promise<string>} */
  const started = new Promise((resolve) => onStart = resolve);
  const ended = Promise.all([
    follow(/** @type {Readable} */ (child.stdio[3]), store, options, queue, onStart), exited,
  ]).finally(() => signal?.removeEventListener('abort', abort));

  child.stdin?.on('error', () => {}); // a command need not read its input
  signal?.addEventListener('abort', abort);
  if (signal?.aborted) abort();
  const id = await Promise.race([started, ended]);
  if (typeof id !== 'string') {
    signal?.throwIfAborted();
    const { error, outcome, rule = '', seq } = id[0].exit ?? {};
    const said = error ?? String(await gather(stderr ?? '')).trim();
    if (outcome) throw new Refused(outcome, rule, said, seq);
    throw failure('EIO', `the run did not start: ${said || 'see its standard error'}`);
  }
  return {
    ...recorded(id, store),
    pid: Number(child.pid),
    stdin: child.stdin,
    stdout,
    stderr,
    events: () => queue.iterator({ destroyOnReturn: false }),
    approve: (request, given) => answer(store, 'approve', request, given),
    reject: (request, given) => answer(store, 'reject', request, given),
    kill: (name) => child.kill(name),
    stop: async () => void await command(store, 'stop', [id]),
    async wait() {
      const [{ exit, errors }, [code, name]] = await ended;
      if (errors.length) throw errors[0];
      signal?.throwIfAborted();
      const status = code ?? 128 + os.constants.signals[/** @type {NodeJS.Signals} */ (name)];
      return { ...exit, event: 'exit', run: id, status };
    },
  };
}

/**
 * @param {readonly string[]} argv
 * @param {RunOptions} options
 */
async function run(argv, { input = '', encoding, ...options } = {}) {
  const chunks = chunksOf(input), live = await start(argv, options);
  const { id, records, changes, diff, apply, discard, undo } = live;
  /** @type {unknown[]} */
  const unread = [];

  // The command must not take the start of its input for all of it.
  async function* whole() {
    try {
      yield* chunks;
    } catch (error) {
      if (live.stdin?.destroyed) return;
      unread.push(error);
      await live.stop().catch(() => live.kill('SIGKILL')); // `stop` is not for a sub-agent
      await live.wait().catch(() => {});
    }
  }
  if (live.stdin) pipeline(whole(), live.stdin).catch(() => {});
  const [stdout, stderr, { status, error }] =
    await Promise.all([gather(live.stdout ?? ''), gather(live.stderr ?? ''), live.wait()]);
  if (unread.length) throw unread[0];
  return {
    id, status, error, stdout: decode(stdout, encoding), stderr: decode(stderr, encoding),
    records, changes, diff, apply, discard, undo,
  };
}

/**
 * In a capsule, `portero run` starts a sub-agent. On the host it would start a run that nothing
 * bounds, so only the capsule's own program will do.
 * @param {readonly string[]} argv
 * @param {Grant | string} given
 * @param {DelegateOptions} options
 */
async function delegate(argv, given, { input, encoding, env, signal } = {}) {
  const grant = typeof given === 'string' ? JSON.parse(given) : given;
  if (!grant || typeof grant !== 'object') throw new TypeError('a sub-agent needs a grant');
  if (!fs.existsSync(PROGRAM)) throw notInCapsule();
  const { status, stdout, stderr } = await run(argv, { grant, input, encoding, env, signal, program: PROGRAM });
  return { status, stdout, stderr };
}

module.exports = { delegate, run, start };
