// The console's frame: the token, the calls to the API, the menu, and which page is shown.
import { el, draw, count, clock, tone, empty } from './elements.js';
import { overviewPage, approvalsPage, spendPage } from './pages.js';
import { runPage } from './run.js';

const POLL_MS = 1500;
const byId = (id) => document.getElementById(id);

// What every page may show. `seal` is null while the store is being verified.
const shared = { runs: [], waiting: { approvals: [], waiting: 0, silent: [] }, seal: null };
let page = null;
let timer = 0;
let turn = 0;
let listedAt = null;

// After a lost connection nothing more is sent until a person asks: another program may have taken
// the port, and it would be handed the token.
function showGate(message, needsToken) {
  if (needsToken) sessionStorage.removeItem('token');
  clearTimeout(timer);
  byId('console').hidden = true;
  byId('gate').hidden = false;
  byId('gate-message').textContent = message;
  byId('token-field').hidden = !needsToken;
  byId('token').focus();
}

async function api(path, body) {
  if (byId('console').hidden) throw new Error('Not connected.');
  const response = await fetch(`/api/${path}`, {
    method: body ? 'POST' : 'GET',
    headers: { Authorization: `Bearer ${sessionStorage.getItem('token')}` },
    body: body && JSON.stringify(body),
  }).catch((error) => {
    showGate('The connection was lost. Start “portero serve” again, then connect.', false);
    throw error;
  });
  if (response.status === 401) showGate('That is not the token. Use your own, or that in the file “token” in the state folder.', true);
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

let toastTimer = 0;

// Shows what came of it, and returns whether it worked.
async function act(path, body, done) {
  const outcome = await api(path, body).then(() => el('div', done), (error) => el('div.bad', error.message));
  byId('toast').replaceChildren(outcome);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId('toast').replaceChildren(), 8000);
  refresh();
  return !outcome.matches('.bad');
}

function drawMenu() {
  const here = location.hash || '#/';
  const link = (href, current, ...parts) =>
    el('a', { href, 'data-key': href, 'aria-current': current && 'page' }, parts);
  const { waiting } = shared.waiting;

  document.title = waiting ? `(${waiting}) Portero` : 'Portero';
  draw(byId('menu'), [here, waiting, shared.runs], () => [
    link('#/', here === '#/', 'Overview'),
    link('#/approvals', here === '#/approvals', 'Approvals', waiting > 0 && el('span.counter', waiting)),
    link('#/spend', here === '#/spend', 'Spend'),
    shared.runs.length > 0 && el('h2', 'Runs'),
    el('div.recent', shared.runs.slice(0, 12).map((run) =>
      link(`#/runs/${run.run}`, here.startsWith(`#/runs/${run.run}`),
        el(`span.dot.${tone(run.state)}`, { title: run.state }),
        el('span.name', run.agent), run.started && clock(run.started)))),
  ]);
}

function describeSeal(seal) {
  if (!seal) return ['plain', 'Verifying the store…'];
  if (seal.unread) return ['plain', 'An approver’s token', 'It does not read the store'];
  if (seal.absent) return ['plain', 'No store yet', 'The first run makes it'];
  if (!seal.verified) return ['bad', 'Store does not verify', seal.problem];
  return ['good', 'Store verifies', [count(seal.records, 'record'), ' at ', clock(seal.time)]];
}

function drawSeal() {
  const [look, title, detail] = describeSeal(shared.seal);
  draw(byId('seal'), shared.seal, () => el(`button.seal.${look}`,
    { click: verify, 'data-key': 'seal', title: 'Verify the store again' }, el('strong', title), el('span', detail)));
}

async function verify() {
  shared.seal = null;
  drawSeal();
  const found = await api('verify').catch((error) =>
    ({ verified: false, problem: error.message, unread: error.status === 403 }));
  shared.seal = { ...found, time: new Date().toISOString() };
  drawSeal();
}

// Listing runs counts their records, so it is left out while nothing can have changed.
async function loadRuns() {
  const live = (run) => Number(run.state === 'live');
  const seq = (await api('records?order=newest&limit=1')).records[0]?.seq;
  if (seq === listedAt && !shared.runs.some(live)) return;
  shared.runs = (await api('runs?limit=100')).runs.reverse().sort((a, b) => live(b) - live(a));
  listedAt = seq;
  if (seq && shared.seal?.absent) verify();
}

async function refresh() {
  const mine = ++turn;
  const started = performance.now();
  clearTimeout(timer);
  try {
    // A store that cannot be read must not hide what waits for an answer.
    [shared.runsError, shared.waiting] = await Promise.all([
      loadRuns().catch((error) => error.message), api('approvals')]);
    drawMenu();
    await page.update();
    if (mine === turn && !page.node.isConnected) byId('page').replaceChildren(page.node);
  } catch (error) {
    if (mine === turn) byId('page').replaceChildren(el('div.sheet', empty('This cannot be shown', error.message)));
  }
  if (mine === turn && !byId('console').hidden) {
    timer = setTimeout(refresh, Math.max(POLL_MS, 2 * (performance.now() - started)));
  }
}

function navigate() {
  const [, name, id, seq] = location.hash.match(/^#\/(\w+)(?:\/(\w+))?(?:\/(\d+))?$/) ?? [];
  const context = { api, act, shared, refresh };
  const key = `${name}/${id}`;
  const make = name === 'runs' && id ? runPage
    : name === 'approvals' ? approvalsPage : name === 'spend' ? spendPage : overviewPage;

  if (page?.key !== key) page = { key, ...make(context, id) };
  page.select?.(Number(seq ?? 0));
  refresh();
}

function connect(token) {
  if (token) sessionStorage.setItem('token', token);
  if (!/^[\w.~+/=-]+$/.test(sessionStorage.getItem('token') ?? '')) {
    showGate('Paste your own token or the content of the file “token” in the state folder, or open the link that “portero serve” printed.', true);
    return;
  }
  byId('token').value = '';
  byId('gate').hidden = true;
  byId('console').hidden = false;
  verify();
  navigate();
}

// A fragment is never sent to a server; the token leaves the address bar at once.
function takeToken() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token !== undefined) history.replaceState(null, '', '#/');
  return token;
}

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  connect(byId('token').value.trim());
});
addEventListener('hashchange', () => {
  const token = takeToken();
  if (token) connect(token);
  else if (!byId('console').hidden) navigate();
});
connect(takeToken());
