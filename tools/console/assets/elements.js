// Building the page. Agents and attackers choose much of what it shows, so every string becomes a
// text node here, with whatever a reader would not see spelt out. Nothing is parsed as HTML.

const UNSEEN = /([\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]+)/u;
const SHORT_NAMES = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };

function spell(character) {
  const code = character.codePointAt(0);
  const hex = (number, width) => number.toString(16).toUpperCase().padStart(width, '0');
  if (code >= 0xdc80 && code <= 0xdcff) return `\\x${hex(code - 0xdc00, 2)}`; // a byte, not UTF-8
  return SHORT_NAMES[character] ?? `U+${hex(code, 4)}`;
}

function addLine(parent, text) {
  text.split(UNSEEN).forEach((part, index) => {
    if (index % 2 === 0) {
      parent.append(part);
      return;
    }
    const shown = document.createElement('span');
    shown.className = 'unseen';
    shown.textContent = Array.from(part, spell).join(' ');
    parent.append(shown);
  });
}

// el('a.row', {href}, 'text', otherElement, [more]). Null, undefined and false are left out.
export function el(description, ...parts) {
  const [tag, ...classes] = description.split('.');
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(' ');
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node) node.append(part);
    else if (typeof part === 'string' || typeof part === 'number') addLine(node, String(part));
    else if (part) setProperties(node, part);
  }
  return node;
}

function setProperties(node, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === 'function') node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
}

// Text that keeps its line breaks and tabs.
export function lines(text) {
  const fragment = document.createDocumentFragment();
  text.split(/((?:\r?\n|\t)+)/).forEach((part, index) => {
    if (index % 2) fragment.append(part);
    else addLine(fragment, part);
  });
  return fragment;
}

const TONES = {
  allowed: 'good', approved: 'good', live: 'good', pending: 'wait', suspected: 'wait',
  mentioned: 'plain', finished: 'plain', expired: 'plain',
};

export const tone = (word) => TONES[word] ?? 'bad';
export const badge = (word, label = word) => el(`span.badge.${tone(word)}`, label.replaceAll('_', ' '));

// A list of [name, value] pairs, less the empty ones.
export const facts = (pairs) => el('dl.facts', pairs
  .filter(([, value]) => value || value === 0)
  .map(([name, value]) => [el('dt', name), el('dd', value)]));

export const empty = (title, ...hint) => el('div.empty', el('strong', title), el('p', hint));
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? '' : 's'}`;

export function clock(time) {
  const date = new Date(time);
  return el('time', { datetime: time, title: date.toLocaleString() },
    date.toLocaleTimeString([], { hourCycle: 'h23' }));
}

export const moment = (time) => time && el('time', { datetime: time },
  new Date(time).toLocaleString([], { dateStyle: 'medium', timeStyle: 'short', hourCycle: 'h23' }));

export const dollars = (amount) => amount.toLocaleString('en-US',
  { style: 'currency', currency: 'USD', maximumFractionDigits: amount < 1 ? 4 : 2 });

// Redraws `node` only if its data changed, and keeps the focus and the scroll positions.
const drawn = new WeakMap();
export function draw(node, data, build) {
  const stamp = JSON.stringify(data);
  if (drawn.get(node) === stamp) return;
  drawn.set(node, stamp);
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.key;
  const { scrollTop } = node;
  node.replaceChildren(...el('div', build(data)).childNodes);
  node.scrollTop = scrollTop;
  if (focused) node.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}
