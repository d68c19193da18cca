// The package in a capsule, as test_node.py runs it: `node -e THIS CHECK ARGUMENT...`.
'use strict';

const assert = require('node:assert/strict');
const { createHash } = require('node:crypto');
const { once } = require('node:events');
const fs = require('node:fs');
const { PassThrough, Writable } = require('node:stream');
const { pipeline } = require('node:stream/promises');
const portero = require('portero');

const EVERY_BYTE = Buffer.from([...Array(256).keys()]);
const refused = (outcome) => (error) => error instanceof portero.Refused && error.outcome === outcome;
const line = () => once(process.stdin.resume(), 'data').finally(() => process.stdin.pause());

function* mebibytes(count) {
  while (count--) yield Buffer.alloc(1 << 20, EVERY_BYTE);
}

async function* failing() {
  yield 'half';
  throw new Error('the source broke');
}

/** Takes bytes without keeping them. */
function counter() {
  const hash = createHash('md5');
  const sink = new Writable({ write: (chunk, _, done) => (hash.update(chunk), done()) });
  return Object.assign(sink, { digest: () => hash.digest('hex') });
}

const checks = {
  async files() {
    assert.equal(await portero.readFile('in/a.txt', 'utf8'), 'hello');
    assert.equal(await portero.readFile(Buffer.from('in/\xff', 'latin1'), { encoding: 'hex' }), '6f6464');
    assert.deepEqual((await portero.readdir('in')).sort(), ['a.txt', 'sub', '\ufffd']);
    const entries = await portero.readdir('in', { withFileTypes: true });
    assert.deepEqual(entries.filter((entry) => entry.isDirectory()).map(({ name }) => name), ['sub']);
    await portero.writeFile('out/x', EVERY_BYTE);
    await portero.appendFile('out/x', 'ff', 'hex');
    const appended = await portero.open('out/x', 'a');
    await appended.write('é');
    await appended.close();
    assert.deepEqual(await portero.call('fs.read', 'out/x'),
      Buffer.concat([EVERY_BYTE, Buffer.from([0xff]), Buffer.from('é')]));

    const dropped = await portero.open('drop/y', 'w');
    await dropped.writeFile('é');
    await dropped.close();
    await portero.call('fs.write', 'drop/z', { input: mebibytes(2) });
    const folder = await portero.acquire('fs.read', 'in');
    assert.equal(fs.readFileSync(`/dev/fd/${folder.fd}/a.txt`, 'utf8'), 'hello');
    assert.throws(() => fs.readFileSync(`/dev/fd/${folder.fd}/../elsewhere.txt`));
    await folder.close();

    const refusal = await portero.readFile('elsewhere.txt').catch((error) => error);
    assert.ok(refused('out_of_scope')(refusal) && refusal.seq && refusal.message.includes(refusal.rule));
    assert.deepEqual([refusal.name, refusal.code], ['Refused', 'EACCES']);
    await assert.rejects(portero.writeFile('in/a.txt', mebibytes(2)), refused('out_of_scope'));
    await assert.rejects(portero.open('elsewhere.txt'), refused('out_of_scope'));
    await assert.rejects(portero.call('grants.modify'), refused('forbidden'));
    await assert.rejects(portero.readFile('in/a.txt\0.png'), refused('invalid'));
    await assert.rejects(portero.readFile('in/missing'), { code: 'ENOENT' });
    await assert.rejects(portero.readFile('in'), { code: 'EISDIR' });
    await assert.rejects(portero.writeFile('out/broken', failing()), /the source broke/);
    for (const mistake of [['in vain', { flag: 'wx' }], ['in vain', { mode: 0o600 }], [{}], ['', 'utf9']])
      await assert.rejects(portero.writeFile('out/x', ...mistake), TypeError);
    assert.equal(fs.statSync('out/x').size, 259);
    assert.equal((await portero.tools()).agent, 'test');
    assert.equal((await import(`${process.env.NODE_PATH}/portero/index.js`)).Refused, portero.Refused);

    // A private scope is not mounted: only the broker can hand it over.
    const hidden = await portero.open('private/p');
    assert.equal(await hidden.readFile('utf8'), 'private');
    await hidden.close();
  },

  async streams() {
    const [sent, got] = [counter(), counter()];
    await pipeline(mebibytes(24), sent);
    await pipeline(mebibytes(24), portero.createWriteStream('out/large'));
    const reader = portero.createReadStream('out/large');
    await once(reader, 'readable');
    await portero.readFile('in/a.txt'); // time enough to run ahead, were it not held back
    assert.ok(reader.readableLength < 1 << 20);
    await pipeline(reader, got);
    assert.equal(got.digest(), sent.digest());
    for await (const chunk of portero.createReadStream('out/large')) if (chunk) break; // must not hang
  },

  async web(site, target) {
    const page = await portero.get(`${site}/old`, { headers: { 'X-Mine': '1' } });
    assert.deepEqual([page.url, page.status, page.ok, page.json()], [`${site}/new`, 200, true, { a: 'é' }]);
    assert.equal((await portero.get(new URL(`${site}/missing`))).status, 404);
    await assert.rejects(portero.call('web.get', `${site}/missing`), /status 404/);
    assert.equal((await portero.get(`${site}/latin`)).text(), 'é');
    await portero.get(`${site}/other`, { headers: new Map([['X-Mine', '2']]) });
    await assert.rejects(portero.get(`${site}/away`), refused('out_of_scope'));
    await assert.rejects(portero.get(`${site}/cut`), { code: 'ECONNRESET' });
    const output = new PassThrough();
    assert.equal((await portero.get(`${site}/old`, { output })).body.length, 0);
    assert.equal(String(output.read()), '{"a": "é"}');
    assert.equal((await portero.request('POST', `${site}/notes`, { body: 'é' })).status, 201);
    await portero.request('POST', `${site}/notes`, { body: mebibytes(3) });
    await assert.rejects(portero.request('PUT', `${site}/notes`), refused('out_of_scope'));

    const stream = await portero.connect(target);
    stream.write('x');
    assert.equal(String(await once(stream, 'data')), 'x');
    await once(stream.end().resume(), 'close');
    assert.equal((await portero.call('net.connect', target, { input: mebibytes(3) })).length, 3 << 20);
    await assert.rejects(portero.connect('refused.example.com:1'), refused('out_of_scope'));
  },

  async tools() {
    const script = ['sh', '-c', 'cat; echo err >&2; exit 3'];
    assert.deepEqual(await portero.terminal(script, { input: EVERY_BYTE }),
      { status: 3, stdout: EVERY_BYTE, stderr: Buffer.from('err\n') });
    await assert.rejects(portero.call('terminal.run', ...script), { status: 3 });
    await assert.rejects(portero.terminal(['id']), refused('out_of_scope'));
    await assert.rejects(portero.terminal('id'), TypeError);
    await assert.rejects(portero.terminal(script, { input: mebibytes(Infinity) }), { code: 'E2BIG' });

    const long = `"12345678901234567890\\${'x'.repeat(200_000)}`, id = 2n ** 63n - 1n;
    await portero.execute('crm', 'INSERT INTO people VALUES (?, ?, ?)', [id, long, Buffer.from([0])]);
    assert.deepEqual(await portero.query('crm', 'SELECT *, 1 AS one FROM people WHERE id = :id', { id }),
      [{ id, name: long, photo: { base64: 'AA==' }, one: 1 }]);
    assert.match(JSON.stringify((await portero.mcp('own', 'echo', { text: 'é' })).content), /é|u00e9/);
    assert.equal((await portero.tools({ servers: true })).servers.own[0].name, 'echo');
  },

  async delegation() {
    const reader = { agent: 'reader', tools: [{ name: 'fs.read', scope: ['in/'] }], env: ['WORD'] };
    const script = ['sh', '-c', 'cat in/a.txt - && echo $WORD >&2; test -e out || exit 3'];
    assert.deepEqual(await portero.delegate(script, reader, { input: '!', encoding: 'utf8', env: { WORD: 'w' } }),
      { status: 3, stdout: 'hello!', stderr: 'w\n' });
    await assert.rejects(portero.call('agent.run', ...script, { input: JSON.stringify(reader) }), { status: 3 });
    await assert.rejects(portero.delegate(['true'], { tools: [{ name: 'mail.send' }] }),
      (error) => error instanceof portero.Refused && error.seq > 0 && error.rule !== '');
    await assert.rejects(portero.delegate(['true']), TypeError);
    await assert.rejects(portero.delegate(['cat'], reader, { input: failing() }), /the source broke/);

    const live = await portero.start(['cat'], { grant: reader });
    live.stdin.write('x');
    assert.equal(String(await once(live.stdout, 'data')), 'x');
    live.kill();
    assert.equal((await live.wait()).status, 143);
  },

  async approvals() {
    await assert.rejects(portero.sendMail('ana@example.com', 'Half', failing()), /the source broke/);
    const controller = new AbortController();
    const mail = portero.sendMail('ana@example.com', 'Aborted', '', { signal: controller.signal });
    await line();
    controller.abort();
    await assert.rejects(mail, { name: 'AbortError' });
    await line();
    await assert.rejects(portero.request('POST', 'https://docs.example.com/', { body: 'x' }),
      (error) => refused('rejected')(error) && error.message.endsWith('rejected it: ask Eva'));
    await portero.sendMail(['ana@example.com', 'eva@example.com'], 'Sent', 'Hello');
    portero.sendMail('ana@example.com', 'Orphaned', '');
    await line();
    process.kill(process.pid, 'SIGKILL');
  },
};

const [name, ...args] = process.argv.slice(1);
checks[name](...args).then(() => console.log('done'));
