// The overview: what is live, what was refused over time, and every run, a page at a time.
import { el, draw, heading, empty, count, moment, code, search } from './elements.js';
import { chart } from './chart.js';
import { agentTree, badge, command } from './records.js';

export const RUNS_PAGE = 20;
const HOUR = 3600;
const RANGES = { day: ['24 hours', HOUR, 24], week: ['7 days', 6 * HOUR, 28], month: ['30 days', 24 * HOUR, 30] };
const COLUMNS = ['Agent', 'State', 'Command', 'Requester', 'Started', 'Attempts', 'Refused'];

// The roles keep it a table for a screen reader where a narrow screen lays it out as cards.
function runsTable(name, runs) {
  const cell = (look, ...parts) => el(`td.${look}`, { role: 'cell' }, parts);
  const href = (run, agent) => `#/runs/${encodeURIComponent(run.run)}${search({ agent })}`;
  return el('table', { role: 'table', 'aria-label': name },
    el('thead', el('tr', { role: 'row' }, COLUMNS.map((column) => el('th', { scope: 'col', role: 'columnheader' }, column)))),
    el('tbody', runs.map((run) => el('tr', { role: 'row', 'data-key': run.run },
      cell('agent', el('a', { href: href(run) }, run.agent || run.run), agentTree(run, (agent) => el('a', { href: href(run, agent) }, agent))),
      cell('state', badge(run.state)),
      cell('command', code(command(run.argv))),
      cell('requester', run.requester ?? run.uid, run.profile && ` as ${run.profile}`),
      cell('started', moment(run.started)),
      cell('attempts', run.attempts.toLocaleString()),
      cell(run.refused ? 'refused.failure' : 'refused', run.refused.toLocaleString())))));
}

// The spans end with the one that holds `end`, and start on the hour of the reader's own clock.
async function loadRefusals(api, range, end) {
  const [, step, steps] = RANGES[range];
  const midnight = new Date(end).setHours(0, 0, 0, 0) / 1000;
  const since = midnight + (Math.floor((end / 1000 - midnight) / step) + 1 - steps) * step;
  const { counts } = await api(`refusals${search({ since: `@${since}`, step, steps })}`);
  const words = new Intl.DateTimeFormat([], { month: 'short', day: 'numeric', ...(step < 24 * HOUR && { hour: '2-digit', minute: '2-digit', hourCycle: 'h23' }) });
  return counts.map((value, index) => {
    const [from, to] = [index, index + 1].map((at) => new Date((since + at * step) * 1000));
    const last = new Date(to - 1); // `until` takes all of the time that it names
    return { values: [value], label: words.format(step < 24 * HOUR ? from : (Number(from) + Number(to)) / 2),
      href: `#/search${search({ refused: true, since: from.toISOString(), until: last.toISOString() })}` };
  });
}

function tiles({ status, waiting: { waiting }, seal }, refused, range) {
  const tile = (look, label, value, hint) => el(`div.card.tile.${look}`, el('span', label), el('strong', value), el('p', hint));
  return el('div.tiles',
    tile('plain', 'Live runs', status.live.length, status.copy ? 'in this copy' : 'on this host'),
    tile(waiting ? 'wait' : 'plain', 'Waiting for you', waiting, waiting ? el('a', { href: '#/approvals' }, 'Review now') : 'no approvals are open'),
    tile('plain', 'Refused', refused.toLocaleString(), el('a', { href: '#/search?refused=true' }, `in ${RANGES[range][0]}`)),
    !seal || seal.absent ? tile('plain', 'Store', seal ? 'None yet' : 'Verifying…', '')
      : seal.verified ? tile('good', 'Store', 'Verifies', 'against its own key only') : tile('bad', 'Store', 'Does not verify', seal.problem));
}

export function overviewPage({ api, shared }) {
  const body = el('div.stack');
  let loaded = {};

  async function load(range, olderThan) {
    // A copy's time ends with its last record.
    const end = shared.status.copy && (await api('records?order=newest&limit=1')).records[0]?.time;
    const [bars, older] = await Promise.all([loadRefusals(api, range, end ? Date.parse(end) : Date.now()),
      olderThan && api(`runs${search({ older_than: olderThan, limit: RUNS_PAGE })}`)]);
    return { bars, older: older && { runs: older.runs.reverse(), more: older.more } };
  }

  async function update({ query }) {
    const range = Object.hasOwn(RANGES, query.range) ? query.range : 'month';
    const stamp = [shared.version, range, query.older_than, new Date().getHours()].join();
    if (stamp !== loaded.stamp) loaded = { ...await load(range, query.older_than), stamp };
    const { runs, more } = loaded.older || shared;
    const refused = loaded.bars.reduce((total, bar) => total + bar.values[0], 0);
    const link = (label, values, current) => el('a.choice', { href: `#/${search({ ...query, ...values })}`, 'aria-current': current }, label);
    const ended = runs.filter((run) => run.state !== 'live');

    draw(body, !query.older_than && [
      tiles(shared, refused, range),
      el('section.card.refusals', el('div.title', el('h2', 'Refusals over time'),
        el('span.end', Object.entries(RANGES).map(([name, [label]]) => link(label, { range: name }, name === range)))),
      chart('Refusals over time', loaded.bars, (value) => count(value, 'refusal'))),
      shared.live.length > 0 && el('section.card.live', el('div.title', el('h2', 'Live runs')), runsTable('Live runs', shared.live))],
    !runs.length && !query.older_than ? empty('No runs yet', 'Start one with ', code('portero run -- bash'), '.')
      : (ended.length > 0 || more || query.older_than) && el('section.card.runs', { 'data-key': query.older_than },
        el('div.title', el('h2', query.older_than ? 'Older runs' : 'Recent runs')), runsTable('Runs', ended),
        (more || query.older_than) && el('footer', query.older_than && link('← Newest', { older_than: '' }),
          more && el('span.end', link('Older →', { older_than: runs.at(-1).run })))));
  }

  return { node: el('div.sheet', heading('Overview', 'What agents have tried.'), body), update };
}
