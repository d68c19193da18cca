// A run's timeline: a window on its records, which either follows the newest or holds still.
import { el, draw, empty, search } from './elements.js';
import { addressOf, recordRows, withFates } from './records.js';
import { detailPane, isNarrow } from './detail.js';

const PAGE = 100;
const MAX_ROWS = 600;
const AT_END_PX = 24;

export function timelineView(context, run) {
  const { api, shared, go, update: redraw } = context;
  const [tools, above, below] = [el('div.tools'), el('div.more'), el('div.more')];
  const list = el('ol.records.timeline', { 'aria-label': 'Timeline' });
  const pane = el('div.pane', { 'data-scroll': true, tabindex: -1 }, above, list, below);
  const detail = detailPane(context, list, false);
  const isLive = () => shared.status.live.includes(run);
  const isAtEnd = () => pane.scrollHeight - pane.scrollTop - pane.clientHeight < AT_END_PX;
  let view = { rows: [], earlier: false, later: false };
  let filter = {};
  let route = null;
  let following = false;
  let wanted = null; // the window that a button asked for
  let last = 0; // the row that was chosen last
  let suggested = 0;
  let ownScroll = 0;

  async function fetchRows(bounds) {
    const { records, fates, more } = await api(`records${search({ run, ...filter, fates: true, folded: true, ...bounds })}`);
    return { rows: withFates(records, fates).sort((a, b) => a.seq - b.seq), more };
  }

  const from = async (first, limit, earlier) => {
    const { rows, more } = await fetchRows({ after: first - 1, limit });
    return { rows, earlier, later: more };
  };

  async function newest() {
    const { rows, more } = await fetchRows({ order: 'newest', limit: 2 * PAGE });
    return { rows, earlier: more, later: false };
  }

  async function around(seq, limit) {
    const { rows, more } = await fetchRows({ order: 'newest', before: seq, limit: PAGE });
    return from(rows[0]?.seq ?? seq, Math.min(rows.length + limit, MAX_ROWS), more);
  }

  const showEarlier = () => around(view.rows[0].seq, view.rows.length);
  function showLater() {
    const dropped = Math.max(view.rows.length + PAGE - MAX_ROWS, 0);
    return from(view.rows[dropped].seq, view.rows.length - dropped + PAGE, view.earlier || dropped > 0);
  }
  // New records are added below, where they move nothing.
  const reload = () => from(view.rows[0]?.seq ?? 1, view.later ? view.rows.length : MAX_ROWS, view.earlier);

  const ask = (load, follow = false) => () => {
    [wanted, following] = [load, follow];
    redraw();
  };
  const address = (seq, values = filter) => `#/runs/${run}${seq ? `/${seq}` : ''}${search(values)}`;

  function drawTools() {
    const choice = (label, refused) =>
      el('a.choice', { href: address(0, { ...filter, refused }), 'aria-current': Boolean(filter.refused) === refused }, label);
    draw(tools, choice('All', false), choice('Refused', true),
      filter.agent && el('a.choice', { href: address(0, { refused: filter.refused }), 'aria-current': true, title: 'Show every agent' }, filter.agent, ' ×'),
      (isLive() || view.later) && el('button.end.follow', {
        'aria-pressed': isLive() && String(following), click: following ? ask(null) : ask(newest, true),
      }, !isLive() ? 'To the end' : following ? 'Following' : 'Follow'));
  }

  // The first row in sight stays where it is, whatever comes or goes above it.
  function drawRows(chosen) {
    const anchor = [...list.children].find((row) => row.offsetTop + row.offsetHeight > pane.scrollTop);
    const offset = anchor && anchor.offsetTop - pane.scrollTop;
    draw(above, view.earlier && el('button', { click: ask(showEarlier) }, 'Show earlier'));
    draw(list, recordRows(view.rows, { status: shared.status, chosen, stop: last, href: ({ seq }) => address(seq) }));
    draw(below, view.later && el('button', { click: ask(showLater) }, 'Show later'),
      !view.rows.length && empty(filter.refused ? 'Nothing was refused' : 'No records'));
    if (following) pane.scrollTop = pane.scrollHeight;
    else if (anchor?.isConnected) pane.scrollTop = anchor.offsetTop - offset;
    ownScroll = pane.scrollTop;
  }

  pane.addEventListener('scroll', () => {
    const follows = isAtEnd() && (following || (isLive() && !view.later && !route.seq && pane.scrollTop > ownScroll));
    if (follows === following) return;
    following = follows;
    drawTools();
  });

  function reveal(seq) {
    const row = list.querySelector(`[data-key="${seq}"]`);
    const top = row && row.offsetTop - pane.scrollTop;
    if (row && (top < 0 || top + row.offsetHeight > pane.clientHeight)) pane.scrollTop = row.offsetTop - pane.clientHeight / 3;
    ownScroll = pane.scrollTop;
  }

  async function update(next) {
    const isNew = next !== route;
    const nextFilter = { agent: next.query.agent, refused: Boolean(next.query.refused) };
    const isOtherList = !route || search(nextFilter) !== search(filter);
    const version = shared.version;
    let record = next.seq ? await detail.load(next.seq) : null;

    if (record && record.run !== run) return go(addressOf({ ...record, seq: next.seq }), true);
    filter = nextFilter;
    const inView = () => [next.seq, record?.seq].find((seq) => view.rows.some((row) => row.seq === seq));
    const isElsewhere = isNew && record && (isOtherList || !inView());
    if (isNew && (next.seq || isOtherList)) following = !next.seq && isLive();
    const load = isElsewhere ? () => around(record.seq, PAGE)
      : isOtherList ? (following ? newest : () => from(1, 2 * PAGE, false))
        : wanted ?? (view.version !== version && (following ? newest : reload));
    wanted = null;
    if (load) view = { ...await load(), version };
    route = next;

    // Until a record is chosen, a wide screen shows the first that some content led to.
    if (isOtherList || !suggested) {
      const traced = view.rows.filter((row) => row.fate.trigger);
      suggested = (traced.find((row) => ['injection', 'suspected'].includes(row.fate.trigger.basis)) ?? traced[0])?.seq ?? 0;
    }
    if (!next.seq) record = await detail.load(isNarrow() ? 0 : suggested);
    last = inView() ?? last;
    drawTools();
    drawRows(inView());
    if (isOtherList && !following) pane.scrollTop = 0;
    if (isElsewhere || (isNew && next.seq && !next.isReturn)) reveal(inView());
    detail.render(next.seq > 0, address(0));
  }

  return { node: el('div.split', el('section.card.list', tools, pane), detail.node), update };
}
