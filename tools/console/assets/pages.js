// The overview, the waiting approvals and the spend. A page is {node, update()}.
import { el, lines, draw, badge, facts, empty, count, clock, moment, dollars } from './elements.js';
import { command, triggerLabel } from './run.js';

// A card that has just appeared or moved cannot be approved by a click meant for another.
const ARMING_MS = 700;

// What was typed for each request, which outlasts the drawing of its card.
const reasons = new Map();

const heading = (title, hint) => el('header', el('h1', title), el('p', hint));

function requestValue(value) {
  if (typeof value === 'string') return el('pre', lines(value));
  if (Array.isArray(value)) return el('ul', value.map((item) => el('li', requestValue(item))));
  if (value === null || typeof value !== 'object') return el('pre', String(value));
  return facts(Object.entries(value).map(([name, inner]) => [name, requestValue(inner)]));
}

function approvalCard({ act }, question) {
  const { id, trigger, sha256 } = question;
  const answer = (verb, body, done) => async (event) => {
    const buttons = event.target.closest('fieldset');
    buttons.disabled = true;
    buttons.disabled = await act(`approvals/${encodeURIComponent(id)}/${verb}`,
      { ...body, reason: reasons.get(id) }, `${done} ${question.tool}.`);
  };
  const trace = { href: `#/runs/${question.run}/${question.seq}` };

  return el('article.card.approval',
    el('div.title', badge('pending', 'waiting'), el('h3', el('code', question.tool), ' ', question.arg),
      el('a', trace, question.agent)),
    trigger && el(`div.warning.${trigger.basis}`,
      el('a', trace, triggerLabel(trigger)), el('blockquote', lines(trigger.excerpt))),
    question.widens && el('div.warning', 'Approving also allows this for the rest of the run.'),
    el('div.request', facts([['Requester', question.requester], ['Profile', question.profile]]),
      requestValue(question.request)),
    el('footer',
      el('p', 'Expires at ', clock(question.expires), el('code', `sha256 ${sha256}`)),
      el('fieldset',
        el('input.reason', {
          'aria-label': 'Reason', placeholder: 'Reason, told if you reject', maxlength: 480, value: reasons.get(id),
          'data-key': `reason ${id}`, input: ({ target }) => reasons.set(id, target.value),
        }),
        el('button.reject', { click: answer('reject', {}, 'Rejected'), 'data-key': `reject ${id}` }, 'Reject'),
        el('button.primary.approve', { click: answer('approve', { sha256 }, 'Approved'), disabled: '' }, 'Approve'))));
}

export function approvalsPage(context) {
  const list = el('div.stack');
  const build = ({ approvals, waiting, silent }) => {
    const cards = approvals.map((question) => approvalCard(context, question));
    setTimeout(() => cards.forEach((card) => card.querySelector('.approve').removeAttribute('disabled')), ARMING_MS);
    return [
      cards.length ? cards : empty('Nothing is waiting', 'Requests that need a person appear here as agents make them.'),
      waiting > cards.length && el('p.note', `${count(waiting - cards.length, 'more request')} will follow these.`),
      silent.map((run) => el('p.note', `Run ${run} does not answer. If it is suspended, resume it.`)),
    ];
  };
  return {
    node: el('div.sheet.narrow',
      heading('Approvals', 'Each request is frozen and shown whole. Your answer holds for it alone, once.'), list),
    update: () => draw(list, context.shared.waiting, build),
  };
}

function meter(used, cap, label) {
  const share = cap > 0 ? Math.min(used / cap, 1) : 1;
  return el(`progress.${share >= 1 ? 'bad' : share >= 0.8 ? 'wait' : 'good'}`, { value: share, 'aria-label': label });
}

function spendCard(secret) {
  const { budget_usd: budget, spent_usd: spent, request_cap: cap } = secret;
  return el('article.card.spend',
    el('div.title', el('h3', secret.secret), secret.api && el('span.badge.plain', secret.api)),
    el('p.amount', el('strong', dollars(spent)),
      budget === null ? ` this ${secret.period}, with no budget` : ` of ${dollars(budget)} a ${secret.period}`),
    budget !== null && meter(spent, budget, 'Budget used'),
    facts([
      ['Requests', cap === null ? secret.requests : [
        `${secret.requests} of ${cap} a ${secret.request_period}`, meter(secret.requests, cap, 'Requests used')]],
      ['Reserved', secret.reserved_usd > 0 && dollars(secret.reserved_usd)],
      ['Unsettled', secret.unsettled_usd > 0 && [
        dollars(secret.unsettled_usd), '; release it with ', el('code', `portero spend --release ${secret.secret}`)]],
      ['Tokens', secret.api && `${secret.input_tokens.toLocaleString()} in, ${secret.output_tokens.toLocaleString()} out`],
      ['Resets', moment(secret.resets)],
    ]));
}

export function spendPage({ api }) {
  const list = el('div.tiles');
  const build = ({ secrets }) => (secrets.length ? secrets.map(spendCard)
    : empty('No secrets are stored', 'Add one, with a budget, by ', el('code', 'portero secret set'), '.'));
  return {
    node: el('div.sheet', heading('Spend', 'What each stored key has cost, against its caps.'), list),
    update: async () => draw(list, await api('spend'), build),
  };
}

function runsTable(runs) {
  const names = ['Agent', 'Requester', 'Profile', 'Command', 'Started', 'State', 'Attempts', 'Refused'];
  return el('div.card.table', el('table',
    el('thead', el('tr', names.map((name) => el('th', { scope: 'col' }, name)))),
    el('tbody', runs.map((run) => el('tr',
      el('td', el('a', { href: `#/runs/${run.run}`, 'data-key': run.run }, run.agent)),
      el('td', run.requester ?? run.uid),
      el('td', run.profile),
      el('td.command', el('code', command(run.argv))),
      el('td', moment(run.started)),
      el('td', badge(run.state)),
      el('td', run.attempts.toLocaleString()),
      el(run.refused ? 'td.refused' : 'td', run.refused.toLocaleString()))))));
}

function overview({ runs, runsError, waiting, seal }) {
  const tile = (look, label, value, hint) =>
    el(`div.card.tile.${look}`, el('span', label), el('strong', value), el('p', hint));
  const live = runs.filter((run) => run.state === 'live').length;
  const sum = (name) => runs.reduce((total, run) => total + run[name], 0);

  return [
    el('div.tiles',
      tile('plain', 'Live runs', live, `of the last ${count(runs.length, 'run')}`),
      tile(waiting ? 'wait' : 'plain', 'Waiting for you', waiting,
        waiting ? el('a', { href: '#/approvals', 'data-key': 'review' }, 'Review now') : 'no approvals are open'),
      tile('plain', 'Refused', sum('refused').toLocaleString(), `of ${count(sum('attempts'), 'attempt')}`),
      seal && !seal.absent && !seal.unread && (seal.verified
        ? tile('good', 'Store', 'Verifies', 'against its own key only')
        : tile('bad', 'Store', 'Does not verify', seal.problem))),
    runsError ? empty('The runs cannot be listed', runsError)
      : runs.length ? runsTable(runs)
        : empty('No runs yet', 'Start one with ', el('code', 'portero run -- bash'), '.'),
  ];
}

export function overviewPage({ shared }) {
  const body = el('div.stack');
  return {
    node: el('div.sheet', heading('Overview', 'What agents have tried on this host.'), body),
    update: () => draw(body, { ...shared, waiting: shared.waiting.waiting }, overview),
  };
}
