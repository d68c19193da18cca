// A search across all runs, by the filters of `portero log`. The address holds all of it: the
// filters, the page and the chosen record.
import { el, draw, title, empty, count, search } from './elements.js';
import { recordRows, withFates } from './records.js';
import { detailPane } from './detail.js';

const PAGE = 50;
// A name, a label, and an example or the choices.
const USUAL = [
  ['arg', 'Argument contains', '.ssh'],
  ['outcome', 'Outcome', ['refused', 'allowed', 'pending', 'approved', 'rejected', 'expired', 'out_of_scope', 'not_granted',
    'forbidden', 'over_limit', 'revoked', 'invalid']],
];
const FURTHER = [
  ['tool', 'Tool', 'mail.send'], ['target', 'Target', '/srv/data or example.com'], ['source', 'Led to by', 'tickets/1.txt'],
  ['sha256', 'Content hash', '8 digits or more'], ['agent', 'Agent', ''], ['uid', 'Requester’s uid', '1000'],
  ['run', 'Run', 'its id, or last'], ['since', 'Since', '2h or 2026-01-31'], ['until', 'Until', 'yesterday'],
  ['kind', 'Kind', ['attempt', 'start', 'end', 'result', 'repeat', 'gap', 'revoke', 'prune', 'allow', 'exec', 'changes', 'apply',
    'undo', 'discard', 'turn', 'cause', 'secret', 'token']],
  ['via', 'Seen by', ['broker', 'proxy', 'witness']], ['ref', 'Follows record', '12'],
];

const field = ([name, label, hint]) => el('label', label, Array.isArray(hint)
  ? el('select', { name }, el('option', { value: '' }, 'any'), hint.map((value) => el('option', { value }, value.replaceAll('_', ' '))))
  : el('input', { name, placeholder: hint, autocomplete: 'off', autocapitalize: 'off', spellcheck: 'false' }));

export function searchPage(context) {
  const { api, shared, go } = context;
  const further = el('div.fields', { id: 'further', hidden: true }, FURTHER.map(field));
  const unfold = el('button', { type: 'button', 'aria-controls': 'further', click: () => showFurther(further.hidden) });
  const form = el('form.filters', { role: 'search', submit },
    el('div.usual', USUAL.map(field), unfold, el('button.primary', 'Search')), further);
  const [tools, list, below] = [el('div.tools'), el('ol.records.found', { 'aria-label': 'Records found' }), el('div')];
  const pane = el('div.pane', { 'data-scroll': true, tabindex: -1 }, list, below);
  const detail = detailPane(context, list, true);
  let found = { rows: [] };
  let route = null;
  let last = 0;

  function showFurther(isShown) {
    const used = FURTHER.filter(([name]) => form.elements[name].value).length;
    further.hidden = !isShown;
    unfold.setAttribute('aria-expanded', isShown);
    draw(unfold, 'Filters', used > 0 && el('span.counter', used));
  }

  function submit(event) {
    const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, name === 'arg' ? value : value.trim()]));
    event.preventDefault();
    found.asked = null;
    go(`#/search${search(values.outcome === 'refused' ? { ...values, outcome: '', refused: true } : values)}`);
  }

  function fill(filters) {
    for (const [name] of [...USUAL, ...FURTHER]) form.elements[name].value = filters[name] ?? '';
    if (filters.refused && !filters.outcome) form.elements.outcome.value = 'refused';
    showFurther(false);
  }

  // The rows keep their places while their fates are renewed; newer records wait for a new search.
  async function load(query, top) {
    const order = query.after && !top ? 'oldest' : 'newest';
    const bounds = top ? { before: top + 1, limit: found.rows.length } : { limit: PAGE };
    try {
      const { records, fates, more } = await api(`records${search({ ...query, order, ...bounds, fates: true })}`);
      const rows = withFates(records, fates).sort((a, b) => b.seq - a.seq);
      if (top) return { ...found, rows };
      return { rows, newer: query.after ? more : Boolean(query.before), older: Boolean(query.after) || more };
    } catch (error) {
      return { rows: [], problem: error.message };
    }
  }

  async function update(next) {
    const { record, ...query } = next.query;
    const filters = { ...query, before: '', after: '' };
    const [asked, chosen, version] = [search(query), Number(record) || 0, shared.version];
    const address = (values) => `#/search${search(values)}`;
    const isOtherList = asked !== found.asked;

    if (isOtherList) fill(filters);
    if (isOtherList || version !== found.version) found = { ...await load(query, !isOtherList && found.rows[0]?.seq), asked, version };
    await detail.load(chosen);
    const { rows, newer, older, problem } = found;
    const turn = (label, bound) => el('a.choice', { href: address({ ...filters, ...bound }), 'data-key': label }, label);
    const used = Object.entries(filters).filter(([, value]) => value);

    last = chosen || last;
    draw(tools, el('span.note', { role: 'status' }, problem ? 'No search was made' : `${count(rows.length, 'record')}${newer || older ? ' on this page' : ''}`),
      el('span.end', newer && turn('← Newer', { after: rows[0]?.seq }), older && turn('Older →', { before: rows.at(-1)?.seq })),
      used.length > 0 && el('div.used', used.map(([name, value]) => el('a.badge.plain',
        { href: address({ ...filters, [name]: '' }), title: 'Remove this filter' }, name === 'refused' ? name : `${name}: ${value}`, ' ×'))));
    draw(list, recordRows(rows, { status: shared.status, chosen, stop: last, withRun: true, href: ({ seq }) => address({ ...query, record: seq }) }));
    draw(below, problem ? el('p.warning.bad', { role: 'alert' }, problem) : !rows.length && empty('Nothing was found', 'No record matches all of these filters.'));
    if (isOtherList) pane.scrollTop = next.isReturn ? next.scrolls.get(pane) ?? 0 : 0;
    if (next !== route && !next.isReturn) list.querySelector('[aria-current]')?.scrollIntoView({ block: 'nearest' });
    detail.render(chosen > 0, address(query));
    route = next;
  }

  showFurther(false);
  return { node: el('div.sheet.full', el('header', title('Search')), form, el('div.split', el('section.card.list', tools, pane), detail.node)), update };
}
