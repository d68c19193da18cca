// What waits for a person. A card never leaves its place by itself: once its request is answered or
// gone it stays, and tells what came of it, until it is cleared. New ones are added at the end.
import { el, lines, draw, heading, facts, empty, count, clock, code } from './elements.js';
import { guarded } from './guard.js';
import { addressOf, badge, failure, outcomeOf, requestValue, resultWords, tone, triggerLabel } from './records.js';

const WATCH_MS = 10 * 60 * 1000; // for the result of an approved request
const RECORDED_MS = 15 * 1000; // for the record of an answer

function ending({ question, fate, problem }) {
  if (!fate || fate.outcome === 'pending') return problem ?? 'This request no longer waits.';
  const by = fate.approver ? ` by ${fate.approver}` : '';
  if (fate.outcome !== 'approved') return `Not done: ${fate.outcome.replaceAll('_', ' ')}${by}.`;
  if (!fate.result) return `Approved${by}. No result is on record yet.`;
  const failed = failure(question.tool, fate.result);
  return failed ? `Approved, but it failed: ${failed}` : `Approved${by}: ${resultWords(fate.result)}.`;
}

export function approvalsPage({ api, act, tell, shared, update: redraw }) {
  const [tools, list] = [el('div.actions'), el('div.stack')];
  const cards = new Map();

  async function answer(card, verb) {
    const { id, sha256 } = card.question;
    if (card.isBusy) return;
    Object.assign(card, { isBusy: true, problem: null, isOurs: true });
    render();
    const { error } = await act(`approvals/${encodeURIComponent(id)}/${verb}`, { sha256, reason: card.reason });
    Object.assign(card, { isBusy: false, problem: error?.message }, !error && { endedAt: Date.now(), isAnswered: true });
    if (error) tell(error.message, error);
    redraw();
  }

  function footer(card) {
    const { question, endedAt, isBusy } = card;
    const subject = `${question.id} ${question.sha256}`;
    if (endedAt || isBusy) return el('footer', el('p.ending', isBusy ? 'Answering…' : ending(card)));
    return el('footer',
      el('p', 'Expires at ', clock(question.expires), code(`sha256 ${question.sha256}`)),
      el('div.answer',
        el('input.reason', { 'aria-label': 'Reason', placeholder: 'Reason, told if you reject', maxlength: 480, value: card.reason,
          input: ({ target }) => { card.reason = target.value; } }),
        guarded('button.reject', `reject ${subject}`, 'Reject', () => answer(card, 'reject')),
        guarded('button.primary.approve', `approve ${subject}`, 'Approve', () => answer(card, 'approve'))));
  }

  function cardView(card) {
    const { question, fate, endedAt } = card;
    const { trigger } = question;
    const link = (...parts) => el(shared.status.reads ? 'a' : 'span', { href: shared.status.reads && addressOf(question) }, parts);
    const outcome = !endedAt ? 'waiting' : fate && fate.outcome !== 'pending' ? outcomeOf({ ...question, fate }, shared.status) : 'ended';
    // An approval is not yet a success.
    const look = !endedAt ? 'wait' : outcome === 'ended' || (outcome === 'approved' && !fate.result) ? 'plain' : tone(outcome);
    return el(`article.card.approval.${look}.${endedAt ? 'ended' : 'waits'}`, { 'data-key': question.id, tabindex: -1, 'aria-label': `${question.tool} ${question.arg}` },
      el('div.title', el('h2', code(question.tool), ' ', question.arg), badge(outcome, look)),
      trigger && el(`div.warning.${tone(trigger.basis)}`, link(triggerLabel(trigger)), el('blockquote', lines(trigger.excerpt))),
      question.widens && el('div.warning.wait', 'Approving also allows this for the rest of the run.'),
      el('div.request', facts([['Agent', link(question.agent, ', run ', question.run.slice(0, 8))], ['Requester', question.requester],
        ['Profile', question.profile]]), requestValue(question.request)),
      footer(card));
  }

  function clear() {
    for (const [id, card] of cards) if (card.endedAt) cards.delete(id);
    render();
  }

  function render() {
    const { approvals, waiting, silent } = shared.waiting;
    const ended = [...cards.values()].filter((card) => card.endedAt).length;
    draw(tools, el('span.note', `${waiting.toLocaleString()} waiting`),
      shared.status.reads && el('a', { href: '#/search?outcome=approved' }, 'Earlier approvals'),
      el('button.clear', { click: clear, 'aria-disabled': !ended }, 'Clear finished'));
    draw(list, [...cards.values()].map(cardView),
      !cards.size && empty('Nothing is waiting', 'Requests that need a person appear here as agents make them.'),
      waiting > approvals.length && el('p.note', `${count(waiting - approvals.length, 'more request')} will follow these.`),
      silent.map((run) => el('p.note', `Run ${run} does not answer. If it is suspended, resume it.`)));
  }

  // It goes on while other pages are shown, so a failure is told wherever the person then is.
  async function poll() {
    const { approvals, silent } = shared.waiting;
    for (const card of cards.values()) {
      const { id, run, seq, sha256 } = card.question;
      if (!card.isAnswered && (approvals.some((question) => question.id === id) || silent.includes(run))) card.endedAt = 0;
      else card.endedAt ||= Date.now();
      const outcome = card.fate?.outcome ?? 'pending';
      const patience = outcome === 'pending' ? RECORDED_MS : outcome === 'approved' && !card.fate.result ? WATCH_MS : 0;
      if (!card.endedAt || Date.now() - card.endedAt >= patience) continue;
      const before = ending(card);
      card.fate = await api(`records/${seq}/fate?sha256=${sha256}`).catch(() => card.fate);
      if (card.isOurs && ending(card) !== before) tell(`${card.question.tool}: ${ending(card)}`, failure(card.question.tool, card.fate.result));
    }
  }

  async function update() {
    for (const question of shared.waiting.approvals) if (!cards.has(question.id)) cards.set(question.id, { question });
    render();
    await poll();
    render();
  }

  const enter = ({ isReturn }) => isReturn || cards.forEach((card, id) => card.endedAt && !card.isOurs && cards.delete(id));
  const top = heading('Approvals', 'Each request is frozen and shown whole. Your answer holds for it alone, once.');
  return { node: el('div.sheet.narrow', top, tools, list), enter, update, poll };
}
