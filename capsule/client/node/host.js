// The record and a run's changes on the host, through the commands that print them.
'use strict';

const { execFile } = require('node:child_process');
const { existsSync } = require('node:fs');
const path = require('node:path');
const { failure, parseLines, requireList } = require('./data');

/** @import { Recorded, Store } from './index' */

/**
 * The `portero` that was built or installed with this package, else the one on the PATH. From
 * node_modules the same steps up would lead to some other package's file.
 * @param {Store} store
 */
function programOf({ program }) {
  const beside = path.join(__dirname, '../../../../bin/portero');
  const installed = __dirname.endsWith('/lib/portero/node/portero') && existsSync(beside);
  return program ?? (installed ? beside : 'portero');
}

/** @param {NodeJS.ErrnoException} error */
function explainStart(error) {
  if (error.code !== 'ENOENT') return error;
  return failure('ENOENT', `cannot start ${error.path}: either \`cwd\` does not exist, or Portero ` +
    'is not on the PATH; install it, or name it with the option `program`');
}

/**
 * What `portero NAME WORDS` prints.
 * @param {Store} store
 * @param {string} name
 * @param {readonly string[]} words
 * @returns {Promise<Buffer>}
 */
function command(store, name, words) {
  return new Promise((resolve, reject) => {
    execFile(programOf(store), [name, ...store.system ? ['--system'] : [], ...words],
      { cwd: store.cwd, env: store.env, encoding: 'buffer', maxBuffer: Infinity },
      (error, stdout, stderr) => {
        if (!error) resolve(stdout);
        else if (typeof error.code === 'string') reject(explainStart(/** @type {Error} */ (error)));
        else reject(failure('EIO', String(stderr).trim().replace(/^portero: /, '') || error.message));
      }).stdin?.end();
  });
}

/**
 * @param {readonly string[]} filters
 * @param {Store} store
 */
async function records(filters = [], store = {}) {
  requireList(filters, 'filters');
  return parseLines(await command(store, 'log', ['--json', ...filters]));
}

/** @param {Store} store */
async function changes(run = 'last', store = {}) {
  return parseLines(await command(store, 'changes', ['--json', run]));
}

/**
 * @param {string} id
 * @param {Store} store
 * @returns {Recorded}
 */
function recorded(id, store) {
  /** @type {(name: string, paths?: readonly string[]) => Promise<Buffer>} */
  const act = async (name, paths) => {
    // The command would take it for all of them.
    if (paths && (!Array.isArray(paths) || !paths.length))
      throw new TypeError('paths is a list of one or more; leave it out to mean all');
    return command(store, name, paths ? [id, '--', ...paths] : [id]);
  };
  return {
    id,
    records: async (filters = []) => {
      requireList(filters, 'filters');
      return records(['--run', id, ...filters], store);
    },
    changes: () => changes(id, store),
    diff: (paths) => act('diff', paths),
    apply: async (paths) => void await act('apply', paths),
    discard: async () => void await act('discard'),
    undo: async (paths) => void await act('undo', paths),
  };
}

module.exports = { changes, command, explainStart, programOf, recorded, records };
