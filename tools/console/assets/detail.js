// The chosen record, beside a list: what was asked, what came of it, and the source that led to it.
// On a narrow screen it covers the list.
import { el, lines, draw, arrows, facts, empty, moment, code, search } from './elements.js';
import { addressOf, agentOf, badge, command, describe, editedBadge, failure, outcomeOf, requestValue, resultWords,
  summary, tone, withFates } from './records.js';

const MAX_LINKS = 8; // from a result to an answer, and on to the attempt
export const isNarrow = () => matchMedia('(max-width: 900px)').matches;

const find = (filter, label) => el('a', { href: `#/search${search(filter)}` }, label);
const region = (label, ...parts) => el('div.content', { tabindex: 0, role: 'region', 'aria-label': label }, parts);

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
  return el('article.card.source',
    el('div.title', el('h2', code(trigger.source)), el('span.note', `bytes ${trigger.offset} to ${trigger.offset + trigger.length}`),
      badge(trigger.basis === 'unknown' ? 'mentioned' : trigger.basis)),
    region('The source as it was read', trace.pieces ? trace.pieces.map(piece) : [
      el('p.note', `The source cannot be shown: ${trace.missing ?? 'it has no snapshot'}.`),
      trigger.excerpt && el('mark', lines(trigger.excerpt))]),
    el('footer', trigger.signs.map((sign) => el('span.badge.plain', { title: 'What was recognised' }, sign)),
      trigger.sha256 && el('span.end', find({ sha256: trigger.sha256 }, 'Who else read this'))),
    trace.triggers.length > 1 && el('footer', 'Candidates', trace.triggers.map((other, index) =>
      el('button', { click: () => choose(index), 'aria-pressed': String(index === candidate) }, other.source))));
}

function requestCard(text) {
  let request = text;
  try {
    request = JSON.parse(text);
  } catch {
    // Then it is shown as it was stored.
  }
  return el('article.card.asked', el('div.title', el('h2', 'The request that a person was asked about')),
    el('div.request', text === null
      ? el('p.note', 'It is not in the store, as it held a secret or was pruned, or it is over 8 MiB. ', code('portero trace'), ' shows a long one.')
      : requestValue(request)));
}

function relatedCard({ related, fates, more_related: more, triggers }, record, status) {
  const others = withFates(related.filter((other) => other.kind === 'attempt' && !other.ref && other.seq !== record.seq), fates);
  return others.length > 0 && el('article.card.related', el('div.title', el('h2', 'The same content also led to')),
    el('ol.records', { keydown: arrows() }, others.map((other, index) => el('li', { 'data-key': other.seq },
      el('a', { href: addressOf(other), tabindex: index ? -1 : 0 },
        summary({ ...other, fate: { ...other.fate, trigger: null } }, status, true))))),
    more && el('footer', find({ sha256: triggers[0].sha256 }, 'There are more: search for all')));
}

function recordCard(record, { status, waiting }, withRun) {
  const { fate } = record;
  const isAttempt = record.kind === 'attempt';
  const waits = waiting.approvals.some((question) => question.seq === record.seq);
  return el(isAttempt ? 'article.card.attempt' : 'article.card',
    el('div.title', el('h2', isAttempt ? [code(record.tool), ' ', record.arg] : describe(record)),
      editedBadge(record), isAttempt && badge(outcomeOf(record, status))),
    fate.edited && el('p.warning.bad', `Record #${fate.edited} was edited: it does not match its hash. Do not trust what it says.`),
    facts([
      ['Result', fate.result ? el(failure(record.tool, fate.result) ? 'strong.failure' : 'span', resultWords(fate.result))
        : fate.outcome === 'approved' && 'None is on record'],
      ['Answer', waits && el('a', { href: '#/approvals' }, 'Review this request')],
      ['Answered by', isAttempt && fate.approver && [fate.approver, fate.answered && [', ', moment(fate.answered)]]],
      ['Reason', fate.reason],
      ['Rule', fate.rule],
      ['Target', record.target && record.target !== record.arg && code(record.target)],
      ['Operation', record.op],
      ['Times', fate.times > 1 && fate.times.toLocaleString()],
      ['Agent', record.run && (withRun || record.parent) && [agentOf(record),
        record.started_by && [', started in ', el('a', { href: addressOf({ ...record, seq: record.started_by }) }, `#${record.started_by}`)]]],
      ['Run', withRun && record.run && el('a', { href: addressOf(record) }, code(record.run))],
      ['Tool call', record.turn && el('a', { href: `#/runs/${encodeURIComponent(record.run)}/conversation/${record.turn}` },
        record.tool_call ?? 'Its turn')],
      ['Content', record.sha256 && find({ sha256: record.sha256 }, code(record.sha256.slice(0, 16)))],
      ['Sent', fate.result?.sent_sha256 && find({ sha256: fate.result.sent_sha256 }, code(fate.result.sent_sha256.slice(0, 16)))],
      ['Not examined', record.unexamined],
      ['Program', code(record.exe)],
      ['Its grant', code(record.delegated)],
      ['Command', record.argv && code(command(record.argv))],
      ['Folder', code(record.cwd)],
      ['Requester', record.requester],
      ['User id', record.uid],
      ['Profile', record.profile],
      ['Record', [`#${record.seq}, `, moment(record.time), record.via && `, by the ${record.via}`,
        record.strength && `, ${record.strength}`]],
    ]));
}

function traceView(trace, candidate, choose, shared, withRun) {
  const [record] = withFates([trace.record], trace.fates);
  const listing = (label, text) => el('article.card.source', el('div.title', el('h2', label)), region(label, lines(text)));
  return el('div.stack', { 'data-key': record.seq },
    recordCard(record, shared, withRun),
    trace.request_text !== undefined && requestCard(trace.request_text),
    record.grant && listing('The grant in force', JSON.stringify(record.grant, null, 2)),
    record.changes?.length > 0 && el('article.card', el('div.title', el('h2', 'Paths')),
      facts(record.changes.map((change) => [change.change, code(change.path)]))),
    trace.triggers.length ? sourceCard(trace, candidate, choose)
      : record.kind === 'attempt' && tone(record.fate.outcome) === 'bad'
        && empty('No source', 'Nothing that Portero saw the run read points to this attempt.'),
    relatedCard(trace, record, shared.status));
}

// `list` is the `ol.records` beside it. `withRun` is for a page that does not name the run itself.
export function detailPane({ api, shared, go }, list, withRun) {
  const node = el('section.detail', { tabindex: -1, 'aria-label': 'The chosen record', 'data-scroll': true });
  let shown = {};
  let back = '';

  const returnToList = () => {
    if (isNarrow()) go(back);
    else list.querySelector('[tabindex="0"]')?.focus();
  };
  node.addEventListener('keydown', ({ key }) => key === 'Escape' && returnToList());
  list.addEventListener('keydown', arrows((link) => isNarrow() || go(link.getAttribute('href'), true)));
  list.addEventListener('keydown', ({ key }) => key === 'Enter' && !isNarrow() && setTimeout(() => node.focus()));

  // A follow-up is shown as the attempt that it belongs to.
  async function fetchTrace(seq, candidate) {
    let trace = await api(`records/${seq}/trace?candidate=${candidate}`);
    for (let links = 0; trace.record.ref && links < MAX_LINKS; links++) {
      const earlier = await api(`records/${trace.record.ref}/trace`).catch(() => null);
      if (earlier?.record.run !== trace.record.run) break;
      trace = earlier;
    }
    return trace;
  }

  function render() {
    const { seq, trace, problem, candidate } = shown;
    const choose = (index) => load(seq, trace.record.seq, index).then(render);
    draw(node, el('a.back', { href: back }, '← Back to the list'),
      trace ? traceView(trace, candidate, choose, shared, withRun)
        : problem ? empty(`Record #${seq} cannot be shown`, problem)
          : empty('Choose a record', 'It is shown here, beside the content that led to it.'));
    if (shown.isPlaced) return;
    shown.isPlaced = true;
    const mark = node.querySelector('mark');
    const content = mark?.closest('.content');
    if (content) content.scrollTop = mark.offsetTop - content.clientHeight / 2;
    if (!candidate) node.scrollTop = 0;
  }

  async function load(seq, from, candidate) {
    const next = { seq, candidate, version: shared.version, isPlaced: seq === shown.seq && candidate === shown.candidate && shown.isPlaced };
    if (seq) await fetchTrace(from, candidate).then((trace) => { next.trace = trace; }, (error) => { next.problem = error.message; });
    shown = next;
  }

  return {
    node,
    // Returns the record that stands for `seq`, if there is one. render() then shows it.
    async load(seq) {
      if (seq !== shown.seq) await load(seq, seq, 0);
      else if (shown.version !== shared.version) await load(seq, shown.trace?.record.seq ?? seq, shown.candidate);
      return shown.trace?.record;
    },
    // `isOpen` says that the address names the record, and `href` is the address without it.
    render(isOpen, href) {
      const sheet = node.closest('.sheet');
      const wasOpen = sheet.classList.contains('open');
      back = href;
      sheet.classList.toggle('open', isOpen);
      render();
      if (!isNarrow() || isOpen === wasOpen) return;
      (isOpen ? node : list.querySelector('[tabindex="0"]'))?.focus({ preventScroll: true });
    },
  };
}
