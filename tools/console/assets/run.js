// One run: its timeline, and beside it the chosen attempt with the source that led to it.
import { el, lines, draw, badge, tone, facts, empty, count, clock, moment } from './elements.js';

const PAGE_SIZE = 500;
const MAX_RECORDS = 10000;
const BASES = { injection: 'Injection in', suspected: 'Possible injection in', mentioned: 'Mentioned in',
  unknown: 'First named by the' };

export const triggerLabel = (trigger) => `${BASES[trigger.basis]} ${trigger.source}`;
export const command = (argv) =>
  (argv ?? []).map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : JSON.stringify(word))).join(' ');

function describe(record) {
  switch (record.kind) {
    case 'start': return 'Run started';
    case 'end': return [`Run ended with status ${record.status ?? 0}`, record.error].filter(Boolean).join(': ');
    case 'gap': return `${count(record.count, 'record')} dropped`;
    case 'repeat': return `Repeated ${count(record.count, 'more time')}`;
    case 'revoke': return `${record.tool || 'Every tool'} revoked by ${record.approver}`;
    case 'allow': return `${record.tool} ${record.target} allowed by ${record.approver}`;
    case 'exec': return `${record.arg} run in the capsule by ${record.approver}`;
    case 'changes': return `${count(record.paths, 'path')} ${record.staged ? 'staged' : 'changed'}`;
    case 'apply':
    case 'undo':
    case 'discard':
      return record.ref ? record.error ?? 'done' : `portero ${record.kind}: ${count(record.paths, 'path')}`;
    case 'attempt': return [record.outcome, record.approver].filter(Boolean).join(' by ');
    case 'turn': return 'A turn with the model';
    case 'cause':
      return [record.sha256 && `content ${record.sha256.slice(0, 16)}`, record.tool_call && `tool call ${record.tool_call}`,
        record.unexamined && `not examined: ${record.unexamined}`].filter(Boolean).join(', ') || 'traced';
    default: return [record.tool, record.arg, record.note, record.error,
      record.status && `status ${record.status}`, record.bytes && count(record.bytes, 'byte'),
      record.sent_sha256 && `sent ${count(record.sent_bytes ?? 0, 'byte')}`,
    ].filter(Boolean).join(', ') || 'done';
  }
}

// Answers, results, causes and repeats go into the row of the attempt that they follow up.
function fold(records) {
  const rows = new Map();
  const owners = new Map();
  for (const record of records.toSorted((a, b) => a.seq - b.seq)) {
    const row = owners.get(record.ref);
    if (!row) rows.set(record.seq, { ...record, times: 1 });
    else if (record.kind === 'repeat') row.times += record.count;
    else if (record.kind === 'attempt') row.outcome = record.outcome;
    else if (record.kind === 'cause' && record.trigger?.basis in BASES) row.trigger = record.trigger;
    owners.set(record.seq, row ?? rows.get(record.seq));
  }
  return [...rows.values()].sort((a, b) => (a.time < b.time ? -1 : Number(a.time > b.time)));
}

function timelineRow(row, chosen) {
  const link = { href: `#/runs/${row.run}/${row.seq}`, 'data-key': row.seq, 'aria-current': row.seq === chosen && 'true' };
  if (row.kind !== 'attempt') {
    return el('li', el('a.event', link, clock(row.time), el('span.dot.plain'), el('span', describe(row))));
  }
  return el('li', el('a', link,
    clock(row.time), el(`span.dot.${tone(row.outcome)}`),
    el('div',
      el('div.what', el('strong', row.tool), row.times > 1 && el('span.times', `×${row.times.toLocaleString()}`),
        badge(row.outcome)),
      row.arg && el('code', row.arg),
      row.trigger && el(`div.cause.${tone(row.trigger.basis)}`, triggerLabel(row.trigger)))));
}

// Hidden text gets a box of its own if it is part of the passage, or says more than its bytes show.
function piece({ text, marked, hidden, says }) {
  if (!hidden) return marked ? el('mark', lines(text)) : lines(text);
  const how = `Hidden: ${hidden.replace(/^hidden-/, '').replaceAll('-', ' ')}`;
  if (!marked && says === text) return el('span.concealed', { title: how }, lines(text));
  return el('div.hidden-text', el('span.how', how), el(marked ? 'mark' : 'span', lines(says)),
    says !== text && el('details', el('summary', 'As stored'), el('div', lines(text))));
}

function sourceCard(trace, candidate, choose) {
  const trigger = trace.triggers[candidate];
  const bytes = `bytes ${trigger.offset} to ${trigger.offset + trigger.length}`;
  return el('article.card.source',
    el('div.title', el('h3', el('code', trigger.source)), el('span.note', bytes), badge(trigger.basis === 'unknown' ? 'mentioned' : trigger.basis)),
    el('div.content', { tabindex: 0, role: 'region', 'aria-label': 'The source as it was read' },
      trace.pieces ? trace.pieces.map(piece) : [
        el('p.note', `The source cannot be shown: ${trace.missing ?? 'it has no snapshot'}.`),
        trigger.excerpt && el('mark', lines(trigger.excerpt))]),
    trigger.signs?.length > 0 && el('footer', { title: 'What was recognised' }, trigger.signs.map((sign) => el('span.badge.plain', sign))),
    trace.triggers.length > 1 && el('footer', 'Other candidates', trace.triggers.map((other, index) =>
      index !== candidate && el('button', { click: () => choose(index) }, other.source))));
}

function eventView(record) {
  return [
    el('article.card', el('div.title', el('h3', describe(record))), facts([
      ['Command', record.argv && el('code', command(record.argv))],
      ['Folder', record.cwd && el('code', record.cwd)],
      ['Requester', record.requester],
      ['User id', record.uid],
      ['Profile', record.profile],
      ['Record', [`#${record.seq}, `, moment(record.time)]],
    ])),
    record.grant && el('article.card.source', el('div.title', el('h3', 'The grant in force')),
      el('div.content', { tabindex: 0 }, lines(JSON.stringify(record.grant, null, 2)))),
  ];
}

function traceView({ trace, candidate, waits }, choose) {
  const { record } = trace;
  const followups = trace.followups.filter((next) => next.kind !== 'cause');
  if (record.kind !== 'attempt') return eventView(record);
  const others = trace.related.filter((other) => other.kind === 'attempt' && !other.ref
    && other.seq !== (record.ref ?? record.seq));
  return [
    el('article.card.attempt',
      el('div.title', el('h3', el('code', record.tool), ' ', record.arg), badge(record.outcome)),
      facts([
        ['Rule', record.rule],
        ['Answered by', record.approver],
        ['Reason', record.reason],
        ['Target', record.target !== record.arg && record.target && el('code', record.target)],
        ['Program', record.exe && el('code', record.exe)],
        ['Record', [`#${record.seq}, `, moment(record.time), record.via && `, by the ${record.via}`,
          record.strength && `, ${record.strength}`]],
        ['Then', followups.length > 0 && followups.map((next) => el('div', describe(next)))],
        ['Answer', waits && el('a', { href: '#/approvals' }, 'Review this request')],
      ])),
    trace.triggers[0]?.basis in BASES ? sourceCard(trace, candidate, choose)
      : tone(record.outcome) !== 'good' && empty('No source', 'Nothing that Portero saw the run read points to this attempt.'),
    others.length > 0 && el('article.card.related', el('div.title', el('h3', 'The same content also led to')),
      others.map((other) => el('a', { href: `#/runs/${other.run}/${other.seq}` },
        el('strong', other.tool), el('code', other.arg), badge(other.outcome)))),
  ];
}

function runHeader({ act }, run) {
  const stop = () => confirm('Stop this run, and kill everything in its capsule?')
    && act(`runs/${run.run}/stop`, {}, 'The run was stopped.');
  return [
    el('div.title', el('h1', run.agent), badge(run.state),
      run.state === 'live' && el('button.reject', { click: stop, 'data-key': 'stop' }, 'Stop run')),
    el('p', el('code.command', command(run.argv)), el('span', moment(run.started)),
      el('span', `${count(run.attempts, 'attempt')}, ${run.refused.toLocaleString()} refused`), el('code', run.run)),
  ];
}

function moveFocus(event) {
  const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  const links = [...event.currentTarget.querySelectorAll('a')];
  const next = step && links[links.indexOf(document.activeElement) + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.click();
}

export function runPage(context, id) {
  const { api, shared, refresh } = context;
  const [header, tabs, detail] = [el('header'), el('div.tabs'), el('div.detail')];
  const timeline = el('ol.timeline', { keydown: moveFocus });
  const view = { seq: 0, candidate: 0, refused: false, limit: PAGE_SIZE };
  const change = (values) => () => {
    Object.assign(view, values);
    refresh();
  };
  let settled = null; // the view that was last drawn after the run had ended

  const buildTabs = (refused) => [el('h3', 'Timeline'), [['All', false], ['Refused', true]].map(([name, value]) =>
    el('button', { click: change({ refused: value }), 'aria-pressed': String(value === refused), 'data-key': name }, name))];

  const buildTimeline = ({ rows, more, chosen }) => [
    more && el('li.earlier', view.limit < MAX_RECORDS
      ? el('button', { click: change({ limit: Math.min(view.limit * 4, MAX_RECORDS) }) }, 'Show earlier')
      : 'For earlier records, use portero log.'),
    rows.length ? rows.map((row) => timelineRow(row, chosen)) : el('li', empty('Nothing was refused')),
  ];

  async function showTrace(seq, candidate, row) {
    const waits = shared.waiting.approvals.some((question) => question.seq === seq);
    const stamp = JSON.stringify([seq, candidate, waits, row]);
    if (detail.dataset.stamp === stamp) return;
    const trace = seq && await api(`records/${seq}/trace?candidate=${candidate}`);
    if (seq !== view.seq) return;
    detail.dataset.stamp = stamp;
    draw(detail, { trace, candidate, waits }, (data) => (seq
      ? traceView(data, (index) => change({ candidate: index })())
      : empty('Choose an attempt', 'It is shown here, beside the content that led to it.')));
    requestAnimationFrame(() => {
      const mark = detail.querySelector('mark');
      const content = mark?.closest('.content');
      if (content) content.scrollTop = mark.offsetTop - content.clientHeight / 2;
    });
  }

  async function update() {
    if (settled === JSON.stringify(view)) return;
    const run = shared.runs.find((known) => known.run === id) ?? (await api(`runs?run=${id}`)).runs[0];
    const { records, more } = await api(`records?run=${id}&order=newest&limit=${view.limit}&refused=${view.refused}`);
    const rows = fold(records);
    view.seq ||= (rows.find((row) => row.trigger && row.trigger.basis !== 'mentioned') ?? rows.find((row) => row.trigger))?.seq ?? 0;
    const shown = JSON.stringify(view);

    draw(header, run, () => runHeader(context, run));
    draw(tabs, view.refused, buildTabs);
    draw(timeline, { rows, more, chosen: view.seq }, buildTimeline);
    await showTrace(view.seq, view.candidate, rows.find((row) => row.seq === view.seq));
    settled = run.state !== 'live' && shown;
  }

  return {
    node: el('div.sheet.run', header, el('div.split', el('section.card', tabs, timeline), detail)),
    select: (seq) => Object.assign(view, { seq, candidate: 0 }),
    update,
  };
}
