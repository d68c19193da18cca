// Records in a few words, as every list and card shows them. A record is always shown with its
// fate: how it was answered, and what came of it.
import { el, lines, facts, count, clock, moment, code } from './elements.js';

const BASES = { injection: 'Injection in', suspected: 'Possible injection in', mentioned: 'Mentioned in',
  unknown: 'First named by the' };
const TONES = { allowed: 'good', approved: 'good', live: 'good', pending: 'wait', suspected: 'wait',
  mentioned: 'plain', unknown: 'plain', finished: 'plain', expired: 'plain', unanswered: 'plain' };

export const tone = (word) => TONES[word] ?? 'bad';
export const badge = (word, look = tone(word)) => el(`span.badge.${look}`, word.replaceAll('_', ' '));
export const triggerLabel = (trigger) => `${BASES[trigger.basis]} ${trigger.source}`;
export const command = (argv) =>
  (argv ?? []).map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : JSON.stringify(word))).join(' ');
export const addressOf = (record) =>
  (record.run ? `#/runs/${encodeURIComponent(record.run)}/${record.seq}` : `#/search?record=${record.seq}`);
export const withFates = (records, fates) => records.map((record) => ({ ...record, fate: fates[record.seq] ?? {} }));

// Why something that was permitted did not work. A status is a program's, or else a server's.
export function failure(tool, result) {
  if (!result || result.error) return result?.error;
  const isExit = /^(terminal|agent)\./.test(tool);
  return (isExit ? result.status !== 0 : result.status >= 400) && `${isExit ? 'exit status' : 'status'} ${result.status}`;
}

export function outcomeOf({ tool, run, fate }, status) {
  if (fate.outcome === 'pending' && status.live && !status.live.includes(run)) return 'unanswered';
  if (tone(fate.outcome) === 'good' && failure(tool, fate.result)) return `${fate.outcome}, failed`;
  return fate.outcome ?? 'unknown';
}

export const resultWords = (result) => [result.note, result.error, result.status && `status ${result.status}`,
  result.bytes && count(result.bytes, 'byte'), result.sent_sha256 && `sent ${count(result.sent_bytes ?? 0, 'byte')}`,
].filter(Boolean).join(', ') || 'done';

export function describe(record) {
  switch (record.kind) {
    case 'start': return 'Run started';
    case 'end': return [`Run ended with status ${record.status ?? 0}`, record.error].filter(Boolean).join(': ');
    case 'gap': return `${count(record.count ?? 0, 'record')} dropped`;
    case 'repeat': return `#${record.ref} repeated ${count(record.count ?? 0, 'more time')}`;
    case 'revoke': return `${record.tool || 'Every tool'} revoked by ${record.approver}`;
    case 'allow': return `${record.tool} ${record.target} allowed by ${record.approver}`;
    case 'exec': return `${record.arg} run in the capsule by ${record.approver}`;
    case 'changes': return `${count(record.paths ?? 0, 'path')} ${record.staged ? 'staged' : 'changed'}`;
    case 'apply':
    case 'undo':
    case 'discard':
      return `portero ${record.kind}: ${record.ref ? record.error ?? 'done' : count(record.paths ?? 0, 'path')}`;
    case 'turn': return `A turn with the model, in #${record.ref}`;
    case 'prune': return `Pruned through #${record.content_through}`;
    case 'secret':
    case 'token': return `${record.kind} ${record.op} ${record.arg}, by ${record.requester}`;
    case 'cause':
      return `About #${record.ref}: ${[record.sha256 && `content ${record.sha256.slice(0, 16)}`,
        record.tool_call && `tool call ${record.tool_call}`, record.unexamined && `not examined: ${record.unexamined}`,
      ].filter(Boolean).join(', ') || 'traced'}`;
    default:
      return [record.ref && `Result of #${record.ref}`, record.tool, record.arg, resultWords(record)].filter(Boolean).join(': ');
  }
}

export const editedBadge = ({ fate }) => fate.edited && badge('edited', 'alarm');
export const agentOf = ({ agent, parent }) => (parent ? `${parent} › ${agent}` : agent);

// The content of a link to a record. `withRun` is for a list that spans runs.
export function summary(record, status, withRun) {
  const { fate } = record;
  const isAttempt = record.kind === 'attempt';
  const outcome = isAttempt && outcomeOf(record, status);
  const failed = failure(record.tool, fate.result);
  return [
    el(`span.dot.${isAttempt ? tone(outcome) : 'plain'}`),
    el('div.gist',
      isAttempt ? el('div.what', el('strong', record.tool), fate.times > 1 && el('span.note', `×${fate.times.toLocaleString()}`),
        !withRun && record.parent && el('span.note', agentOf(record)), editedBadge(record), badge(outcome))
        : el('div.what', el('span.event', describe(record)), editedBadge(record)),
      isAttempt && code(record.arg),
      failed && el('div.cause.bad', failed),
      fate.trigger?.basis in BASES && el(`div.cause.${tone(fate.trigger.basis)}`, triggerLabel(fate.trigger)),
      withRun && el('div.note', record.run && [agentOf(record), ', run ', record.run.slice(0, 8), ' · '], moment(record.time),
        isAttempt && record.ref && ` · the answer to #${record.ref}`)),
  ];
}

// The rows of an `ol.records`, of which the chosen one, or else `stop`, takes the Tab key's stop.
export function recordRows(records, { status, chosen, stop, href, withRun }) {
  const has = (seq) => records.some((record) => record.seq === seq);
  const tabbed = [Number(document.activeElement.dataset.seq), chosen, stop, records[0]?.seq].find(has);
  return records.map((record) => el(!withRun && record.parent ? 'li.sub' : 'li', { 'data-key': record.seq },
    el('a', { href: href(record), 'data-seq': record.seq, tabindex: record.seq === tabbed ? 0 : -1, 'aria-current': record.seq === chosen },
      !withRun && clock(record.time), summary(record, status, withRun))));
}

// A frozen request, whole.
export function requestValue(value) {
  if (typeof value === 'string') return el('pre', lines(value));
  if (Array.isArray(value)) return el('ul', value.map((item) => el('li', requestValue(item))));
  if (value === null || typeof value !== 'object') return el('pre', String(value));
  return facts(Object.entries(value).map(([name, inner]) => [name, requestValue(inner)]));
}

// A run's sub-agents, each under its parent. `show` makes the content of one.
export function agentTree(run, show, parent = run.agent, placed = new Set()) {
  const children = (run.sub_agents ?? []).filter((name, index) => run.parents[index] === parent && !placed.has(name));
  children.forEach((name) => placed.add(name));
  return children.length > 0 && el('ul.agents', { 'aria-label': `Sub-agents of ${parent}` },
    children.map((name) => el('li', show(name), agentTree(run, show, name, placed))));
}
