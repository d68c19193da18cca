// What each stored secret has cost, by day and against its caps.
import { el, draw, heading, facts, empty, moment, dollars, code } from './elements.js';
import { chart } from './chart.js';

const SERIES = 5; // the last takes all further secrets
const DAY_MS = 86400 * 1000;
const DAYS = new Intl.DateTimeFormat([], { month: 'short', day: 'numeric', timeZone: 'UTC' });

// Sums are made in the ledger's billionths, where they are exact.
const units = (amount) => Math.round(amount * 1e9);
const money = (total) => dollars(total / 1e9);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const isMetered = (secret) => secret.metered || secret.spent_usd > 0;

function meter(used, cap, label) {
  const share = cap > 0 ? Math.min(used / cap, 1) : 1;
  return el(`progress.${share >= 1 ? 'bad' : share >= 0.8 ? 'wait' : 'good'}`, { value: share, 'aria-label': label });
}

function spendCard(secret) {
  const { budget_usd: budget, spent_usd: spent, request_cap: cap } = secret;
  return el('article.card.spend', { 'data-key': secret.secret },
    el('div.title', el('h2', secret.secret), secret.api && el('span.badge.plain', secret.api)),
    !isMetered(secret) ? el('p.amount', el('strong', 'Not metered'), ' as it has no price')
      : el('p.amount', el('strong', dollars(spent)),
        budget === null ? ` this ${secret.period}, with no budget` : ` of ${dollars(budget)} a ${secret.period}`),
    budget !== null && meter(spent, budget, 'Budget used'),
    facts([
      ['Requests', cap === null ? secret.requests : [
        `${secret.requests} of ${cap} a ${secret.request_period}`, meter(secret.requests, cap, 'Requests used')]],
      ['Reserved', secret.reserved_usd > 0 && dollars(secret.reserved_usd)],
      ['Unsettled', secret.unsettled_usd > 0 && [
        dollars(secret.unsettled_usd), '; release it with ', code(`portero spend --release ${secret.secret}`)]],
      ['Today', isMetered(secret) && dollars(secret.today_usd)],
      ['This month', isMetered(secret) && dollars(secret.month_usd)],
      ['Tokens', secret.api && `${secret.input_tokens.toLocaleString()} in, ${secret.output_tokens.toLocaleString()} out`],
      ['Resets', moment(secret.resets)],
    ]));
}

function daysCard({ since, secrets }) {
  const spenders = secrets.map(({ secret, spent_usd: days }) => ({ secret, days: days.map(units) }))
    .filter(({ days }) => sum(days) > 0).sort((a, b) => sum(b.days) - sum(a.days));
  const series = spenders.slice(0, SERIES).map((each, index) => (index < SERIES - 1 ? [each] : spenders.slice(index)));
  const bars = secrets[0].spent_usd.map((_, day) => ({
    label: DAYS.format(Date.parse(since) + day * DAY_MS), values: series.map((some) => sum(some.map(({ days }) => days[day]))),
  }));
  return el('section.card.days', el('div.title', el('h2', 'Spending by day'), el('span.note', 'days in UTC')),
    chart('Spending by day', bars, money),
    series.length > 0 && el('footer', series.map((some, index) => el('span.legend', el(`span.dot.series${index}`),
      some.map(({ secret }) => secret).join(', '), ' ', money(sum(some.flatMap(({ days }) => days)))))));
}

export function spendPage({ api, shared }) {
  const body = el('div.stack');

  async function update() {
    const [{ secrets }, days] = await Promise.all([api('spend'), api('spend/days')]);
    draw(body, secrets.some(isMetered) && days.secrets.length > 0 && daysCard(days),
      secrets.length ? el('div.tiles', secrets.map(spendCard))
        : shared.status.copy ? empty('This copy holds no secrets', 'The state folder that it was made of may. Spending is kept beside them, and not in the record.')
          : empty('No secrets are stored', 'Add one, with a budget, by ', code('portero secret set'), '.'));
  }

  return { node: el('div.sheet', heading('Spend', 'What each stored key has cost, against its caps.'), body), update };
}
