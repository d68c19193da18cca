// Which page is shown, and keeping it up to date. A page is {node, update(route)}, and may add
// enter(route) and poll(). Pages are kept, so Back finds each as it was left.
import { el, empty } from './elements.js';
import { api, isConnected, startSession } from './session.js';
import { drawFrame, tell } from './frame.js';
import { approvalsPage } from './approvals.js';
import { overviewPage, RUNS_PAGE } from './overview.js';
import { runPage } from './run.js';
import { searchPage } from './search.js';
import { spendPage } from './spend.js';

const POLL_MS = 1500;
const KEPT_PAGES = 12;
const KEPT_PLACES = 200;
const PAGES = { overview: overviewPage, search: searchPage, approvals: approvalsPage, spend: spendPage, runs: runPage };
const main = document.getElementById('page');

let shared = null; // what every page may show; `version` grows whenever the store may have changed
let pages = new Map();
const places = new Map(); // of each entry of the history: its scroll positions and its focus
let route = null;
let timer = 0;

function readAddress() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)(.*)$/);
  const [first, id, ...rest] = path.split('/');
  const isKnown = Object.hasOwn(PAGES, first) && (first !== 'runs' || /^\w+$/.test(id ?? ''));
  const name = !shared.status.reads ? 'approvals' : isKnown ? first : 'overview';
  const view = ['conversation', 'changes'].includes(rest[0]) ? rest.shift() : 'timeline';
  return { name, id, view, key: name === 'runs' ? `runs/${id}` : name, seq: /^\d+$/.test(rest[0]) ? Number(rest[0]) : 0,
    query: Object.fromEntries(new URLSearchParams(query)) };
}

// One update of a page runs at a time, and another follows if it was asked for meanwhile.
async function update() {
  const page = route && pages.get(route.key);
  if (!page) return;
  page.isStale = true;
  if (page.isUpdating) return;
  page.isUpdating = true;
  while (page.isStale && page === pages.get(route?.key)) {
    const shown = route;
    page.isStale = false;
    const error = await page.update(shown).then(() => null, (problem) => problem);
    if (shown === route) settle(page, error);
  }
  page.isUpdating = false;
}

// A page that has been shown stays through a failure, which may pass.
function settle(page, error) {
  page.hasFailed = Boolean(error);
  if (error && route.isSettled) tell(error.message, error);
  else if (error) main.replaceChildren(el('div.sheet', empty('This cannot be shown', error.message)));
  else if (!page.node.isConnected) main.replaceChildren(page.node);
  if (!error && !route.isSettled) {
    route.isSettled = true;
    if (route.isReturn && route.scrolls.has(main)) main.scrollTop = route.scrolls.get(main);
    const isLost = document.activeElement === document.body || (route.isOtherPage && !main.contains(document.activeElement));
    if (isLost) (page.node.querySelector('h1') ?? main).focus({ preventScroll: true });
  }
  drawFrame(shared, route, verify);
}

function leave() {
  const scrolls = new Map([main, ...main.querySelectorAll('[data-scroll]')].map((node) => [node, node.scrollTop]));
  places.set(route.entry, { scrolls, focus: document.activeElement });
  if (places.size > KEPT_PLACES) places.delete(places.keys().next().value);
}

function pageFor({ key, name, id }) {
  const page = pages.get(key) ?? PAGES[name]({ api: read, act, tell, shared, go, update }, id);
  pages.delete(key);
  pages.set(key, page);
  if (pages.size > KEPT_PAGES) pages.delete([...pages.keys()].find((old) => old.startsWith('runs/')));
  return page;
}

function navigate(isInPlace = false) {
  if (!shared.status) return;
  if (route) leave();
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, '');
  const { entry } = history.state;
  const earlier = route;
  const place = !isInPlace && places.get(entry);

  route = { ...readAddress(), entry, isReturn: Boolean(place), ...place };
  route.isOtherPage = route.key !== earlier?.key;
  const page = pageFor(route);
  if (!page.node.isConnected) main.replaceChildren(page.node);
  page.enter?.(route);
  if (place) {
    place.scrolls.forEach((top, node) => { node.scrollTop = top; });
    place.focus.focus({ preventScroll: true });
  } else if (route.isOtherPage || route.view !== earlier.view || route.query.older_than !== earlier.query.older_than) {
    main.scrollTop = 0;
  }
  drawFrame(shared, route, verify);
  update();
}

// `isInPlace` adds no entry to the history.
function go(href, isInPlace) {
  if (!isInPlace && href !== location.hash) {
    location.hash = href;
    return;
  }
  history.replaceState(history.state, '', href);
  navigate(true);
}

// Gives {answer} or {error}.
async function act(path, body) {
  const outcome = await api(path, body).then((answer) => ({ answer }), (error) => ({ error }));
  poll();
  return outcome;
}

// One verification runs at a time. If another was asked for meanwhile, its verdict is out of date.
async function verify() {
  const own = shared;
  if (!own.status.reads) return;
  Object.assign(own, { seal: null, isUnverified: true });
  if (route) drawFrame(own, route, verify);
  if (own.isVerifying) return;
  let found = null;
  for (own.isVerifying = true; own.isUnverified && own === shared;) {
    own.isUnverified = false;
    found = await api('verify').catch((error) => ({ verified: false, problem: error.message }));
  }
  Object.assign(own, { isVerifying: false, seal: { ...found, time: new Date().toISOString() } });
  update();
}

// The pages' way to the API. An edited record in any answer ends a good verdict.
async function read(path) {
  const answer = await api(path);
  if (shared.seal?.verified && Object.values(answer.fates ?? {}).some((fate) => fate.edited)) verify();
  return answer;
}

// A store only grows. One that has changed in any other way has lost its verdict.
const isAnother = (before, now) => now.key !== before.key || now.problem !== before.problem || now.records < before.records
  || (now.records === before.records && now.stamp !== before.stamp);

// Listing runs counts their records, so it waits until the store has changed.
async function loadRuns(live) {
  const { runs, more } = await api(`runs?limit=${RUNS_PAGE}`);
  const isListed = live.every((id) => runs.some((run) => run.run === id));
  const all = isListed ? runs : (await api('runs?live')).runs;
  return { live: all.filter((run) => run.state === 'live').sort((a, b) => Date.parse(b.started) - Date.parse(a.started)),
    runs: runs.toReversed(), more };
}

async function refresh(own) {
  const [status, waiting] = await Promise.all([api('status'), api('approvals')]);
  const before = own.status;
  const hasNews = JSON.stringify(waiting) !== JSON.stringify(own.waiting);
  const hasChanged = JSON.stringify(status) !== JSON.stringify(before);
  // A store that cannot be read must not hide what waits for an answer.
  const runs = hasChanged && status.reads && await loadRuns(status.live).catch((error) => tell(error.message, error));
  if (own !== shared) return;
  Object.assign(own, { status, waiting, version: own.version + hasChanged }, runs);
  if (!before || isAnother(before, status)) verify();
  if (!route) {
    navigate();
    return;
  }
  if (route.key !== 'approvals') await pages.get('approvals')?.poll();
  const showsOnlyRecords = ['runs', 'search'].includes(route?.name) && !pages.get(route.key).hasFailed;
  if (hasChanged || hasNews || !showsOnlyRecords) await update();
}

async function poll() {
  const own = shared;
  const started = performance.now();
  clearTimeout(timer);
  own.isStale = true;
  if (own.isPolling) return;
  Object.assign(own, { isPolling: true, isStale: false });
  await refresh(own).catch((error) => own === shared && isConnected() && tell(error.message, error));
  own.isPolling = false;
  if (own === shared && isConnected()) timer = setTimeout(poll, own.isStale ? 0 : Math.max(POLL_MS, 2 * (performance.now() - started)));
}

function begin() {
  shared = { version: 0, seal: null, live: [], runs: [] };
  [pages, route] = [new Map(), null];
  places.clear();
  for (const id of ['page', 'seal', 'banners', 'menu']) document.getElementById(id).replaceChildren();
  poll();
}

history.scrollRestoration = 'manual';
document.getElementById('skip').addEventListener('click', () => (main.querySelector('h1') ?? main).focus());
addEventListener('keydown', (event) => {
  if (event.key !== '/' || event.target.matches('input, select') || !isConnected() || !shared.status?.reads) return;
  event.preventDefault();
  if (route.key !== 'search') {
    history.pushState(null, '', '#/search');
    navigate();
  }
  main.querySelector('input').focus();
});
startSession(begin, navigate);
