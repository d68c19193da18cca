// Buttons that answer a request or write a project. No click may reach one that the person has not
// seen in that place. So it works only once it has stood still for a moment in a visible page, and
// not for a pointer that was already there when it came.
import { el } from './elements.js';

const STILL_MS = 700;
const CHECK_MS = 100;
const states = new WeakMap();
let pointer = null;
let round = 0; // a button that misses one was not in the page

function check(button) {
  const box = button.getBoundingClientRect();
  // Scrolling is the person's own doing, so it moves nothing.
  const place = [box.left, box.top + document.getElementById('page').scrollTop, box.width].map(Math.round).join();
  const isUnder = Boolean(pointer) && pointer.x >= box.left && pointer.x <= box.right && pointer.y >= box.top && pointer.y <= box.bottom;
  let state = states.get(button);

  if (state?.place !== place || state.round < round - 1 || document.hidden) {
    states.set(button, state = { place, since: performance.now(), resting: isUnder });
  }
  state.round = round;
  state.resting &&= isUnder;
  const isReady = !state.resting && performance.now() - state.since >= STILL_MS;
  button.disabled = !isReady && button !== document.activeElement; // which would lose the focus
  button.setAttribute('aria-disabled', !isReady);
  button.toggleAttribute('data-resting', state.resting);
  return isReady;
}

// `subject` names all that a click would do: with another subject it is another button.
export function guarded(description, subject, label, action) {
  const click = (event) => event.detail < 2 && check(event.currentTarget) && action();
  return el(description, { 'data-guard': true, 'data-key': subject, disabled: true, click }, label);
}

const checkAll = () => document.querySelectorAll('[data-guard]').forEach(check);

for (const type of ['pointermove', 'pointerdown']) {
  addEventListener(type, (event) => {
    checkAll(); // what has moved did so while the pointer was at its earlier place
    pointer = event.pointerType === 'touch' ? null : { x: event.clientX, y: event.clientY };
  }, true);
}
// A page that comes back into sight has not been seen either.
document.addEventListener('visibilitychange', () => { round += 2; });
setInterval(() => {
  round++;
  checkAll();
}, CHECK_MS);
