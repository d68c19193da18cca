// A run's turns with a model, with each tool call beside what it did and the passage behind it.
import { el, lines, draw, arrows, empty, count, clock, code } from './elements.js';
import { addressOf, agentOf, summary, tone, withFates } from './records.js';

const ROLES = { system: 'System', user: 'User', model: 'Model', thinking: 'Thinking', tool_call: 'Tool call',
  tool_result: 'Tool result', settings: 'Settings', other: 'Other' };
const FOLDED_ROLES = ['system', 'settings', 'thinking', 'other'];
const FOLDED_LENGTH = 1500;
const SHOWN_ATTEMPTS = 6;

function partView(part) {
  const label = [el('span.role', ROLES[part.role] ?? part.role), part.tool_name && [' ', code(part.tool_name)]];
  const size = el('span.note', ` ${count(part.length, 'byte')}`);
  const look = `part.${part.role}`;
  if (part.text === null) {
    return el(`div.${look}`, label, size, el('span.note', part.kept ? ', erased, or too long to show here' : ', not kept'));
  }
  if (part.role !== 'tool_call' && (FOLDED_ROLES.includes(part.role) || part.length > FOLDED_LENGTH)) {
    return el(`details.${look}`, el('summary', label, size), el('pre', lines(part.text)));
  }
  return el(`div.${look}`, label, el('pre', lines(part.text)));
}

// What the model named of itself needs no quoting: the call stands beside it.
function attemptRow(attempt, index, status) {
  const { trigger } = attempt.fate;
  const isQuoted = trigger?.excerpt && !(trigger.basis === 'unknown' && trigger.origin === 'model');
  return el('li', el('a', { href: addressOf(attempt), tabindex: index ? -1 : 0 }, summary(attempt, status)),
    isQuoted && el(`blockquote.${tone(trigger.basis)}`, lines(trigger.excerpt)));
}

function callView(part, fates, status) {
  const attempts = withFates(part.attempts, fates);
  const standsOut = ({ fate }, index) => index < SHOWN_ATTEMPTS || fate.trigger || tone(fate.outcome) !== 'good';
  const rest = attempts.filter((attempt, index) => !standsOut(attempt, index));
  const rows = (some) => el('ol.records', { keydown: arrows() }, some.map((attempt, index) => attemptRow(attempt, index, status)));

  return el('div.call', partView(part), el('div.did', el('span.role', 'What it did'),
    attempts.length ? rows(attempts.filter(standsOut)) : el('p.note', 'No attempt was tied to this call.'),
    rest.length > 0 && el('details', el('summary', count(rest.length, 'more allowed attempt')), rows(rest))));
}

function turnCard(turn, { fates, requests }, status, chosen) {
  const request = requests.find(({ seq }) => seq === turn.seq);
  return el(request.parent ? 'article.card.turn.sub' : 'article.card.turn', { 'data-key': turn.seq, tabindex: -1, 'aria-current': turn.seq === chosen },
    el('div.title', el('h2', agentOf(request), turn.model && [' with ', turn.model]), clock(turn.time), el('a', { href: addressOf(turn) }, `#${turn.seq}`)),
    fates[turn.seq]?.edited && el('p.warning.bad', `Record #${fates[turn.seq].edited} was edited: it does not match its hash.`),
    turn.problem && el('p.warning.wait', turn.problem),
    turn.private && el('p.warning.plain', 'Private data had been read, so no text was kept.'),
    turn.request.map(partView),
    turn.reply.map((part) => (part.attempts ? callView(part, fates, status) : partView(part))),
    request.more_attempts && el('footer', 'This turn made more attempts than are listed here. The timeline has them all.'));
}

export function conversationView({ api, shared, update: redraw }, run) {
  const node = el('div.stack');
  const pages = [];
  let wanted = 1;
  let version = null;
  let route = null;

  const fetchPage = async (index) => {
    pages[index] = await api(`runs/${run}/conversation?after=${pages[index - 1]?.after ?? 0}`);
  };
  const showLater = () => {
    wanted = pages.length + 1;
    redraw();
  };

  async function update(next) {
    const isShort = () => pages.length < wanted || pages.at(-1).turns.every((turn) => turn.seq < next.seq);
    // A page's last turn goes on making attempts until the next page's first.
    if (version !== shared.version) {
      version = shared.version;
      for (let index = Math.max(pages.length - 2, 0); index < pages.length; index++) await fetchPage(index);
    }
    while (!pages.length || (pages.at(-1).after && isShort())) await fetchPage(pages.length);

    const turns = pages.flatMap((page) => page.turns);
    const keptNothing = turns.length > 0 && turns.every((turn) => ![...turn.request, ...turn.reply].some((part) => part.kept));
    draw(node,
      keptNothing && el('p.note', 'Only sizes and hashes were kept. To keep the text too, run with ', code('--keep conversation'), '.'),
      pages.map((page) => page.turns.map((turn) => turnCard(turn, page, shared.status, next.seq))),
      !turns.length && empty('No conversation', 'No request of this run to a model is on record.'),
      pages.at(-1).after && el('div.more', el('button', { click: showLater }, 'Show later turns')));
    if (next !== route && !next.isReturn) node.querySelector('.turn[aria-current]')?.focus();
    route = next;
  }

  return { node, update };
}
