// What surrounds every page: the menu, the store's verdict, and warnings about all that is shown.
import { el, draw, count, clock, day, code } from './elements.js';
import { tone } from './records.js';

const LISTED_RUNS = 12;
const TOAST_MS = 8000;
const byId = (id) => document.getElementById(id);
const isToday = (time) => new Date(time).toDateString() === new Date().toDateString();
let toastTimer = 0;

export function tell(message, isBad) {
  byId('toast').replaceChildren(el(isBad ? 'div.bad' : 'div', message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId('toast').replaceChildren(), TOAST_MS);
}

function menu({ status, waiting: { waiting }, live, runs }, route) {
  const link = (href, key, ...parts) => el('a', { href, 'data-key': key, 'aria-current': key === route.key && 'page' }, parts);
  const listed = [...live, ...runs.filter((run) => run.state !== 'live')].slice(0, LISTED_RUNS);
  return [
    status.reads && [link('#/', 'overview', 'Overview'), link('#/search', 'search', 'Search')],
    link('#/approvals', 'approvals', 'Approvals', waiting > 0 && el('span.counter', waiting)),
    status.reads && link('#/spend', 'spend', 'Spend'),
    listed.length > 0 && el('div.recent', el('h2', 'Runs'), listed.map((run) =>
      link(`#/runs/${encodeURIComponent(run.run)}`, `runs/${run.run}`, el(`span.dot.${tone(run.state)}`, { role: 'img', 'aria-label': run.state }),
        el('span.name', run.agent), run.started && (isToday(run.started) ? clock : day)(run.started)))),
  ];
}

function verdict({ seal, status }) {
  const name = status.copy ? 'Copy' : 'Store';
  if (!status.reads) return ['plain', 'An approver’s token', 'It does not read the store'];
  if (!seal) return ['plain', 'Verifying…'];
  if (seal.absent) return ['plain', 'No store yet', 'The first run makes it'];
  if (!seal.verified) return ['bad', `${name} does not verify`, seal.problem];
  return ['good', `${name} verifies`, [count(seal.records, 'record'), ' at ', clock(seal.time),
    status.records > seal.records && el('div', `${(status.records - seal.records).toLocaleString()} newer, not yet verified`)]];
}

function banners({ seal, status }) {
  const isBroken = seal && !seal.verified && !seal.absent;
  const seq = isBroken && seal.problem.match(/^records? (\d+)/)?.[1];
  return [
    status.copy && el('p.warning.wait.copy', el('strong', 'This is a copy: '), code(status.copy), '. Nothing can be answered or changed here.'),
    isBroken && el('p.warning.bad', el('strong', 'Do not trust what is shown: '), seal.problem, '. ',
      seq && el('a', { href: `#/search?before=${Number(seq) + 1}&record=${seq}` }, `Open #${seq}`)),
  ];
}

export function drawFrame(shared, route, verify) {
  const [look, name, detail] = verdict(shared);
  const { waiting } = shared.waiting;
  const page = byId('page').querySelector('h1')?.textContent;

  document.title = `${waiting ? `(${waiting}) ` : ''}${page ? `${page} – ` : ''}${shared.status.copy ? 'a copy – ' : ''}Portero`;
  draw(byId('menu'), menu(shared, route));
  draw(byId('banners'), banners(shared));
  draw(byId('seal'), el(`button.seal.${look}`, { click: verify, title: 'Verify the store again' }, el('strong', name), el('span', detail)));
}
