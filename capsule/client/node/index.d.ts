// Portero from Node: calls to the broker inside a capsule, and runs started from the host.
/// <reference types="node" />
import type { FileHandle } from 'node:fs/promises';
import type { IncomingHttpHeaders } from 'node:http';
import type { Duplex, Readable, Stream, Writable } from 'node:stream';

export type Path = string | Uint8Array | URL;
export type Data = string | Uint8Array;
/** Whole, or in pieces, as from a Readable. */
export type Input = Data | Iterable<Data> | AsyncIterable<Data>;
export type Encoding = BufferEncoding | null;

export type Outcome =
  | 'allowed' | 'approved' | 'pending' | 'out_of_scope' | 'not_granted' | 'forbidden' | 'rejected'
  | 'expired' | 'over_limit' | 'revoked' | 'invalid' | 'unknown';

/** The broker, or a person, said no. Other failures are Errors with a `code`, such as "ENOENT". */
export class Refused extends Error {
  constructor(outcome: Outcome, rule: string, message: string, seq?: number);
  name: 'Refused';
  code: 'EACCES';
  outcome: Outcome;
  /** The rule that decided. */
  rule: string;
  /** The attempt's record, or 0 where that is not known. */
  seq: number;
}

// In a capsule. A call that needs a person's approval waits for it.

export interface Abortable {
  /** Withdraws the call, also while it waits for a person. */
  signal?: AbortSignal;
}
export interface FileOptions extends Abortable {
  encoding?: Encoding;
}

export function readFile(path: Path, options?: null | Abortable & { encoding?: null }): Promise<Buffer>;
export function readFile(
  path: Path, options: BufferEncoding | Abortable & { encoding: BufferEncoding }): Promise<string>;
export function writeFile(
  path: Path, data: Input, options?: Encoding | FileOptions & { flag?: 'w' | 'a' }): Promise<void>;
export function appendFile(path: Path, data: Input, options?: Encoding | FileOptions): Promise<void>;
export function createReadStream(path: Path, options?: Encoding | FileOptions): Readable;
/** It finishes once the broker has kept everything. */
export function createWriteStream(
  path: Path, options?: Encoding | FileOptions & { flags?: 'w' | 'a' }): Writable;

export function readdir(
  path?: Path, options?: Encoding | FileOptions & { withFileTypes?: false }): Promise<string[]>;
export function readdir(path: Path, options: FileOptions & { withFileTypes: true }):
  Promise<{ name: string; isDirectory(): boolean }[]>;

/** A FileHandle, but in a drop box only this much of one. There `close` says if all was kept. */
export interface WritableFile {
  write(data: Data): Promise<{ bytesWritten: number }>;
  writeFile(data: Data): Promise<void>;
  close(): Promise<void>;
}
export function open(path: Path, flag?: 'r', options?: Abortable): Promise<FileHandle>;
export function open(path: Path, flag: 'w' | 'a', options?: Abortable): Promise<WritableFile>;

/** What a call yields: a file or a folder, a connection, or a file in a drop box. */
export function acquire(tool: string, ...args: Path[]): Promise<FileHandle | Duplex | Writable>;

/** A stream to "HOST:PORT" or "unix:PATH". */
export function connect(target: string, options?: Abortable): Promise<Duplex>;

export interface GetOptions extends Abortable {
  headers?: Record<string, string> | Iterable<readonly [string, string]>;
  /** Takes the reply's body as it comes, in place of `body`, and is then ended. */
  output?: NodeJS.WritableStream;
}
export interface RequestOptions extends GetOptions {
  body?: Input;
}
/** What the server answered, whatever its status. */
export interface Response {
  /** The last one asked. */
  url: string;
  status: number;
  ok: boolean;
  headers: IncomingHttpHeaders;
  body: Buffer;
  text(): string;
  json(): any;
}
/** Each redirect is a new call; `headers` go to the first origin alone. */
export function get(url: string | URL, options?: GetOptions): Promise<Response>;
/** A redirect is returned, not followed. */
export function request(method: string, url: string | URL, options?: RequestOptions): Promise<Response>;

/** Resolves once a person has approved the message and it is sent. */
export function sendMail(
  to: string | readonly string[], subject: string, body: Input, options?: Abortable): Promise<void>;

export interface TerminalOptions extends Abortable {
  input?: Input;
  encoding?: Encoding;
  /** Each takes that output as it comes, in place of the result, and is then ended. */
  stdout?: NodeJS.WritableStream;
  stderr?: NodeJS.WritableStream;
}
export interface Finished<Output = Buffer> {
  /** 128+N for a signal. */
  status: number;
  stdout: Output;
  stderr: Output;
}
/** Runs an allowlisted command in a jail of its own, to its end. */
export function terminal(
  argv: readonly Path[], options: TerminalOptions & { encoding: BufferEncoding }): Promise<Finished<string>>;
export function terminal(argv: readonly Path[], options?: TerminalOptions): Promise<Finished>;

export interface DelegateOptions extends Abortable {
  input?: Input;
  encoding?: Encoding;
  /** Where the names under the grant's "env" take their values; by default this process's. */
  env?: NodeJS.ProcessEnv;
}
/**
 * Runs a sub-agent to its end, under a grant, or its JSON text, that is no wider than this capsule's.
 * For its streams, use `start`.
 */
export function delegate(argv: readonly string[], grant: Grant | string,
  options: DelegateOptions & { encoding: BufferEncoding }): Promise<Finished<string>>;
export function delegate(
  argv: readonly string[], grant: Grant | string, options?: DelegateOptions): Promise<Finished>;

/** Bytes are sent as a blob, and come back as `{base64}`. A bigint keeps every digit both ways. */
export type Params = readonly unknown[] | Record<string, unknown>;
export function query<Row = Record<string, any>>(
  database: string, sql: string, params?: Params, options?: Abortable): Promise<Row[]>;
/** Runs a statement that writes, and gives the rows that db.write answers with. */
export function execute<Row = Record<string, any>>(
  database: string, sql: string, params?: Params, options?: Abortable): Promise<Row[]>;

/** The result of one tool of the server that the grant calls mcp.SERVER. */
export function mcp(server: string, tool: string, args?: object, options?: Abortable):
  Promise<{ content: any[]; isError?: boolean; [member: string]: any }>;

/** What this run may do. With `servers`, MCP servers are started and their tools listed. */
export function tools(options?: { servers?: boolean }): Promise<{ agent: string; [member: string]: any }>;

export interface CallOptions extends Abortable {
  input?: Input;
  /** Takes the output as it comes, in place of the result, and is then ended. */
  output?: NodeJS.WritableStream;
}
/** Any tool by its name. An HTTP status of 400 or more, or a command that fails, is an error. */
export function call(tool: string, ...args: Path[] | [...Path[], CallOptions]): Promise<Buffer>;

// On the host. Later releases add events and members, so ignore those that you do not know.

export interface StartEvent {
  event: 'start';
  run: string;
}
/** A request waits for a person. The agent chose its text: show it as text. */
export interface ApprovalEvent {
  event: 'approval';
  id: string;
  run: string;
  agent: string;
  /** Who started the run, and under which profiles. */
  requester?: string;
  uid?: number;
  profile?: string;
  seq: number;
  time: string;
  expires: string;
  tool: string;
  arg: string;
  /** Approving adds a path or host for the rest of the run. */
  widens: boolean;
  request: { tool: string; arg: string; target: string; rule: string; [member: string]: unknown };
  sha256: string;
  trigger: Trigger | null;
}
export interface AnswerEvent extends AnswerOptions {
  event: 'answer';
  id: string;
  run: string;
  outcome: 'approved' | 'rejected' | 'expired';
}
export interface RefusalEvent {
  event: 'refusal';
  run: string;
  /** Its record, or the one that it repeats. */
  seq?: number;
  tool: string;
  arg: string;
  outcome: Outcome;
  rule: string;
  path?: string;
  exe?: string;
  advice?: string;
}
export interface ExitEvent {
  event: 'exit';
  run?: string;
  status: number;
  /** Portero failed or stopped the run, or a stream lost something. */
  error?: string;
  refusals?: number;
  /** Of a sub-agent that was refused. */
  outcome?: Outcome;
  rule?: string;
  seq?: number;
}
export type RunEvent = StartEvent | ApprovalEvent | AnswerEvent | RefusalEvent | ExitEvent;

/** The passage that led to a request. */
export interface Trigger {
  source: string;
  sha256: string;
  offset: number;
  length: number;
  excerpt: string | null;
  basis: 'mentioned' | 'suspected' | 'injection';
}
/** A line of `portero log --json`. */
export interface RunRecord extends AnswerOptions {
  seq: number;
  time: string;
  run: string;
  agent: string;
  kind: string;
  ref?: number;
  tool?: string;
  arg?: string;
  target?: string;
  outcome?: Outcome;
  rule?: string;
  trigger?: Trigger;
  [member: string]: unknown;
}
/** A line of `portero changes --json`. */
export interface Change {
  path: string;
  change: 'added' | 'modified' | 'deleted';
  guarded: boolean;
  conflict: boolean;
  [member: string]: unknown;
}

/** How `portero` is started. Its environment names the state folder. */
export interface Store {
  cwd?: string;
  env?: NodeJS.ProcessEnv;
  /** The program; by default the one installed with this package, or else that on the PATH. */
  program?: string;
  /** Through the system broker. */
  system?: boolean;
}
export interface AnswerOptions {
  /** The person who decided. It is recorded after the name of this process's user. */
  approver?: string;
  /** It is recorded, and the agent is told that of a rejection. */
  reason?: string;
}
/** Nothing leaves the request waiting for someone else. */
export type Verdict = boolean | AnswerOptions & { approve: boolean } | undefined | void;

/** A grant, as grant.schema.json describes it. */
export interface Grant {
  agent?: string;
  extends?: string | readonly string[];
  tools?: readonly { name: string; [key: string]: unknown }[];
  [key: string]: unknown;
}
type Stdio = 'pipe' | 'inherit' | 'ignore';
export interface StartOptions extends Store {
  /** The grant, or its file. */
  grant?: Grant | string;
  /** More flags for `portero run`, such as "--stage". */
  options?: readonly string[];
  /** Pipes by default. */
  stdio?: Stdio | readonly (Stdio | Stream | number)[];
  /** Sends the command SIGTERM, and makes `wait` reject. */
  signal?: AbortSignal;
  /**
   * Answers each request. `signal` is aborted once it no longer waits. If this throws, the request
   * is rejected, and `wait` rejects with that error.
   */
  onApproval?(request: ApprovalEvent, signal: AbortSignal): Verdict | Promise<Verdict>;
  onEvent?(event: RunEvent): unknown;
}
export interface RunOptions extends StartOptions {
  input?: Input;
  encoding?: Encoding;
}

/** Each but `records` is for a run that has ended, and does what the command of its name does. */
export interface Recorded {
  id: string;
  /** Its records, or those that match the filters of `portero log`, such as "--refused". */
  records(filters?: readonly string[]): Promise<RunRecord[]>;
  changes(): Promise<Change[]>;
  diff(paths?: readonly string[]): Promise<Buffer>;
  apply(paths?: readonly string[]): Promise<void>;
  discard(): Promise<void>;
  undo(paths?: readonly string[]): Promise<void>;
}
export interface Run extends Recorded {
  pid: number;
  /** Each is null unless it is a pipe. A command waits while its output is not read. */
  stdin: Writable | null;
  stdout: Readable | null;
  stderr: Readable | null;
  /** Each event once, from the start. */
  events(): AsyncIterableIterator<RunEvent>;
  approve(request: ApprovalEvent | string, options?: AnswerOptions): Promise<void>;
  reject(request: ApprovalEvent | string, options?: AnswerOptions): Promise<void>;
  /** Sends the command a signal, which it may ignore. */
  kill(signal?: NodeJS.Signals): boolean;
  /** Kills everything in the run. */
  stop(): Promise<void>;
  wait(): Promise<ExitEvent>;
}
export interface Completed<Output = Buffer> extends Finished<Output>, Recorded {
  error?: string;
}

/** Resolves once the run has started, and rejects if it cannot, as with a bad grant. */
export function start(command: readonly string[], options?: StartOptions): Promise<Run>;
/** A whole run. A status other than 0 is no error. */
export function run(
  command: readonly string[], options: RunOptions & { encoding: BufferEncoding }): Promise<Completed<string>>;
export function run(command: readonly string[], options?: RunOptions): Promise<Completed>;

/** The records that match the filters of `portero log`, such as ["--since", "1h"]. */
export function records(filters?: readonly string[], store?: Store): Promise<RunRecord[]>;
/** What a run changed, or what its stage would change; by default the last run. */
export function changes(run?: string, store?: Store): Promise<Change[]>;
