// Building the page. Agents and attackers choose much of what it shows, so every string becomes a
// text node here, with whatever a reader would not see spelt out. Nothing is parsed as HTML.

const UNSEEN = /([\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]+)/u;
const SHORT_NAMES = { '\n': '\\n', '\r': '\\r', '\t': '\\t' };
const SVG = 'http://www.w3.org/2000/svg';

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

// A node's listeners are looked up when an event comes, so that draw() can replace them.
const handlers = new WeakMap();
const dispatch = (event) => handlers.get(event.currentTarget)[event.type]?.(event);

function listen(node, listeners) {
  handlers.set(node, listeners);
  for (const type of Object.keys(listeners)) node.addEventListener(type, dispatch);
}

function setProperties(node, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === 'function') listen(node, { ...handlers.get(node), [name]: value });
    else if (value !== false && value != null) node.setAttribute(name, value === true && !name.startsWith('aria-') ? '' : value);
  }
}

// el('a.row', {href}, 'text', otherElement, [more]). Null, undefined and false are left out.
export function el(description, ...parts) {
  const [tag, ...classes] = description.split('.');
  const node = tag === 'svg' || tag === 'rect' ? document.createElementNS(SVG, tag) : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node) node.append(part);
    else if (typeof part === 'string' || typeof part === 'number') addLine(node, String(part));
    else if (part) setProperties(node, part);
  }
  return node;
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

// What a person or guard.js sets on a node, and no drawing takes back.
const isOwn = (node, name) => name === 'open'
  || (node.hasAttribute('data-guard') && ['disabled', 'aria-disabled', 'data-resting'].includes(name));

function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (isOwn(node, name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (node.type === 'checkbox') node.checked = fresh.checked;
  if (handlers.has(node) || handlers.has(fresh)) listen(node, handlers.get(fresh) ?? {});
  updateChildren(node, fresh);
}

// Children are matched by data-key, and those without one by their tag, classes and order.
function byIdentity(parent) {
  const seen = new Map();
  return new Map([...parent.childNodes].map((child) => {
    const kind = `${child.nodeName} ${child.dataset?.key ?? child.classList?.[0] ?? ''}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${seen.get(kind)} ${kind}`, child];
  }));
}

function updateChildren(node, fresh) {
  const [old, wanted] = [byIdentity(node), byIdentity(fresh)];
  for (const [identity, child] of old) if (!wanted.has(identity)) child.remove();
  let next = node.firstChild;
  for (const [identity, child] of wanted) {
    const kept = old.get(identity);
    if (kept) update(kept, child);
    if (kept && kept === next) next = next.nextSibling;
    else node.insertBefore(kept ?? child, next);
  }
}

// Makes `parts` the content of `node`, changing only what differs. So the focus, a selection, what
// was typed and each scroll position stay. A focus whose node went passes to what held that node.
export function draw(node, ...parts) {
  const holders = [];
  for (let at = document.activeElement; at && node.contains(document.activeElement); at = at.parentElement) holders.push(at);
  updateChildren(node, el('div', parts));
  if (holders.length && document.activeElement !== holders[0]) {
    holders.find((holder) => holder.isConnected && holder.matches('a, button, input, [tabindex]'))?.focus({ preventScroll: true });
  }
}

// Arrow keys for a list whose links are a single stop of the Tab key. `reach` is told of each.
export function arrows(reach = () => {}) {
  return (event) => {
    const links = [...event.currentTarget.querySelectorAll('a[tabindex]')];
    const at = links.indexOf(document.activeElement);
    const to = { ArrowDown: at + 1, ArrowRight: at + 1, j: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1, k: at - 1,
      PageDown: Math.min(at + 10, links.length - 1), PageUp: Math.max(at - 10, 0), Home: 0, End: links.length - 1 }[event.key];
    if (to === undefined || at < 0 || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (!links[to]) return;
    links[to].focus();
    reach(links[to]);
  };
}

// A list of [name, value] pairs, less the empty ones.
export const facts = (pairs) => el('dl.facts', pairs
  .filter(([, value]) => value || value === 0)
  .map(([name, value]) => [el('dt', name), el('dd', value)]));

export const title = (...parts) => el('h1', { tabindex: -1 }, parts);
export const heading = (name, hint) => el('header', title(name), el('p', hint));
export const empty = (name, ...hint) => el('div.empty', el('strong', name), el('p', hint));
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? '' : 's'}`;
export const code = (text) => text && el('code', text);

// A query string, with its "?", of the values that are not empty.
export function search(values) {
  const text = String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
  return text && `?${text}`;
}

const CLOCK = new Intl.DateTimeFormat([], { timeStyle: 'medium', hourCycle: 'h23' });
const MOMENT = new Intl.DateTimeFormat([], { dateStyle: 'medium', timeStyle: 'medium', hourCycle: 'h23' });
export const moment = (time) => time && el('time', { datetime: time }, MOMENT.format(new Date(time)));
export const day = (time) => el('time', { datetime: time }, new Date(time).toLocaleDateString([], { month: 'short', day: 'numeric' }));
export const clock = (time) => el('time', { datetime: time, title: MOMENT.format(new Date(time)) }, CLOCK.format(new Date(time)));

// A small amount keeps three digits, down to the ledger's billionths, so that none passes for zero.
// None is rounded up, or a budget with room would look spent.
export function dollars(amount) {
  const digits = amount > 0 && amount < 1 ? Math.min(2 - Math.floor(Math.log10(amount)), 9) : 2;
  return amount.toLocaleString('en-US',
    { style: 'currency', currency: 'USD', maximumFractionDigits: digits, roundingMode: 'trunc' });
}
