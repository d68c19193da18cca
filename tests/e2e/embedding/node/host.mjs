// The package on the host, as test_node.py runs it: `node THIS`, with the package on the NODE_PATH.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import { text } from 'node:stream/consumers';

const portero = createRequire(import.meta.url)('portero');
const MAIL = { agent: 'mailer', tools: [{ name: 'mail.send' }] };
const send = (subject) => `portero call mail.send ana@example.com ${subject} </dev/null`;
const sh = (script) => ['sh', '-c', script];

await assert.rejects(portero.readFile('x'), { code: 'ENOTCONN' });
await assert.rejects(portero.delegate(['true'], {}), { code: 'ENOTCONN' });
await assert.rejects(portero.tools(), { code: 'ENOTCONN' });
await assert.rejects(portero.run(['true'], { grant: { tols: [] } }), /did not start.*tols/s);
await assert.rejects(portero.run(['true'], { options: ['--nonsense'] }), /nonsense/);
await assert.rejects(portero.run(['true'], { program: '/nowhere' }), /option `program`/);
await assert.rejects(portero.run('true'), TypeError);

const bytes = Buffer.alloc(1 << 20, Buffer.from([0, 0xff, 10]));
const echoed = await portero.run(sh('cat; exit 4'), { grant: { agent: 'inline', tools: [] }, input: bytes });
assert.ok(echoed.status === 4 && echoed.stdout.equals(bytes));
assert.equal((await echoed.records())[0].agent, 'inline');
assert.deepEqual(await echoed.changes(), []);

async function* failing() {
  yield 'half';
  throw new Error('the source broke');
}
await assert.rejects(portero.run(sh('cat && touch whole'), { input: failing() }), /the source broke/);
assert.ok(!fs.existsSync('whole'));

// A refusal is heard while the run lives, and output is kept for a reader that comes late.
const live = await portero.start(sh(`portero call nothing; ${send('A')}; read go; echo $go`), { grant: MAIL });
const seen = [];
for await (const event of live.events()) {
  seen.push(event.event);
  if (event.event === 'refusal' && event.tool === 'nothing')
    assert.equal((await live.records(['--refused']))[0].seq, event.seq);
  if (event.event === 'approval') await live.approve(event, { approver: 'Ana', reason: 'expected' });
  if (event.event === 'answer') {
    assert.deepEqual([event.reason, event.approver.endsWith(' for Ana')], ['expected', true]);
    await assert.rejects(live.reject(event.id), /no request/);
    live.stdin.end('bye\n');
  }
}
assert.deepEqual(seen, ['start', 'refusal', 'approval', 'answer', 'exit']);
assert.deepEqual(await live.wait(), { event: 'exit', run: live.id, status: 0, refusals: 1 });
assert.match(await text(live.stdout), /^saved as .*\nbye\n$/);

// Nothing but a plain yes approves.
const verdicts = {
  thrown() { throw new Error('the desk broke'); },
  truthy: () => 'no',
  long: () => ({ approve: true, reason: 'x'.repeat(1000) }),
  no: async () => false,
  yes: () => true,
};
const asked = await portero.start(sh(Object.keys(verdicts).map(send).join(';')),
  { grant: MAIL, onApproval: ({ request }) => verdicts[request.subject]() });
await assert.rejects(asked.wait(), /the desk broke/);
assert.doesNotMatch(await text(asked.stderr), /the desk broke/);
assert.deepEqual((await asked.records(['--tool', 'mail.send'])).filter(({ approver }) => approver)
  .map(({ outcome }) => outcome), ['rejected', 'rejected', 'rejected', 'rejected', 'approved']);

let unanswered;
const stopped = await portero.start(sh(send('B')), {
  grant: MAIL,
  onApproval: (_, signal) => (unanswered = signal, stopped.stop()),
});
assert.ok((await stopped.wait()).status === 137 && unanswered.aborted);

const heard = [];
const known = await portero.start(['true'], { onEvent: ({ event }) => heard.push([event, known.id]) });
await known.wait();
assert.deepEqual(heard, [['start', known.id], ['exit', known.id]]);

const controller = new AbortController();
await assert.rejects(portero.run(['sleep', '600'], { signal: controller.signal, onEvent: () => controller.abort() }),
  { name: 'AbortError' });

const staged = await portero.run(sh('echo new >a; echo new >b'), { options: ['--stage'] });
assert.deepEqual((await portero.changes(staged.id)).map(({ path, change }) => [path, change]),
  [['a', 'added'], ['b', 'added']]);
assert.match(String(await staged.diff(['a'])), /^\+new$/m);
await assert.rejects(staged.apply([]), TypeError);
await staged.apply(['a']);
await staged.discard();
assert.deepEqual(fs.readdirSync('.'), ['a']);
await staged.undo();
assert.deepEqual([fs.readdirSync('.'), fs.readdirSync(process.env.TMPDIR)], [[], []]);
await assert.rejects(portero.records(['--since', 'whenever']), /whenever/);
console.log('done');
