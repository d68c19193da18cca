// web.get and web.request: plain HTTP/1.1 on the socket that the broker hands out. The proxy at its
// other end does TLS and decides each request.
'use strict';

const { pipeline } = require('node:stream/promises');
const { chunksOf, deliver, failure, gather, isData } = require('./data');
const { Pipe, Refused } = require('./pipe');

/** @import { IncomingMessage } from 'node:http' */
/** @import { GetOptions, Outcome, RequestOptions, Response } from './index' */

const MAX_REDIRECTS = 10;
const MAX_HEAD = 256 * 1024;

/** @param {IncomingMessage} reply */
async function throwIfOurs(reply) {
  const { 'portero-outcome': outcome, 'portero-rule': rule, 'portero-error': error } = reply.headers;
  if (Number(reply.statusCode) < 400 || !(outcome || error)) return;
  const message = String(await gather(reply)).trim().replace(/^portero: /, '') || String(error);
  if (outcome && outcome !== 'allowed' && outcome !== 'approved')
    throw new Refused(/** @type {Outcome} */ (outcome), String(rule ?? ''), message);
  throw failure('EIO', message);
}

/**
 * @param {import('node:stream').Duplex} socket
 * @param {string} method
 * @param {string} url
 * @param {RequestOptions} options
 * @returns {Promise<IncomingMessage>}
 */
function send(socket, method, url, { headers = {}, body = '' }) {
  return new Promise((resolve, reject) => {
    // It takes longer to load than the rest of the package.
    const outgoing = require('node:http').request({
      method,
      path: url,
      headers: { host: new URL(url).host, 'user-agent': 'portero' },
      maxHeaderSize: MAX_HEAD,
      createConnection: () => /** @type {import('node:net').Socket} */ (socket),
    }, resolve).on('error', reject);

    for (const [name, value] of Symbol.iterator in headers ? headers : Object.entries(headers))
      outgoing.setHeader(name, value);
    if (isData(body) && body.length) outgoing.setHeader('content-length', Buffer.byteLength(body));
    if (isData(body)) return void outgoing.end(body);
    if (!outgoing.hasHeader('content-length')) outgoing.setHeader('transfer-encoding', 'chunked');
    pipeline(chunksOf(body), outgoing).catch(reject);
  });
}

/**
 * @param {Pick<Response, 'status' | 'headers'>} response
 */
function redirects({ status, headers }) {
  return [301, 302, 303, 307, 308].includes(status) && Boolean(headers.location);
}

/**
 * @param {Buffer} body
 * @param {string} type
 */
function textOf(body, type = '') {
  try {
    return new TextDecoder(/;\s*charset="?([^";\s]+)/i.exec(type)?.[1]).decode(body);
  } catch {
    return body.toString(); // a character set that Node does not know
  }
}

/**
 * @param {string | null} method null for web.get
 * @param {string} asked
 * @param {RequestOptions} options
 * @returns {Promise<Response>}
 */
async function exchange(method, asked, options) {
  const { signal, output } = options;
  const pipe = method === null ? new Pipe('web.get', [asked], { signal })
    : new Pipe('web.request', [method, asked], { signal });
  const url = ((await pipe.granted).url || new URL(asked).href).split('#')[0];

  try {
    const reply = await send(pipe.duplex().on('error', () => {}), method ?? 'GET', url, options);
    const head = { url, status: Number(reply.statusCode), headers: reply.headers };
    await throwIfOurs(reply);
    const body = method === null && redirects(head) ? Buffer.alloc(0) : await deliver(reply, output);
    const text = () => textOf(body, head.headers['content-type']);
    const ok = head.status >= 200 && head.status < 300;
    return { ...head, ok, body, text, json: () => JSON.parse(text()) };
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    pipe.end();
  }
}

/**
 * @param {string | URL} first
 * @param {GetOptions} options
 */
async function get(first, { headers, output, signal } = {}) {
  let url = String(first), origin;

  for (let followed = 0; followed <= MAX_REDIRECTS; followed++) {
    // They may hold credentials, so they go to the first origin alone.
    const own = !origin || new URL(url).origin === origin ? headers : {};
    const response = await exchange(null, url, { headers: own, output, signal });
    if (!redirects(response)) return response;
    origin ??= new URL(response.url).origin;
    const location = String(response.headers.location)
      .replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`);
    url = new URL(location, response.url).href;
  }
  throw failure('ELOOP', `gave up after ${MAX_REDIRECTS} redirects`);
}

/**
 * @param {string} method
 * @param {string | URL} url
 * @param {RequestOptions} options
 */
async function request(method, url, options = {}) {
  return exchange(method, String(url), options);
}

module.exports = { get, request };
