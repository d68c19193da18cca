// A run's changes as a diff. What is shown is never renewed behind the reader's back, and each act
// carries its hash, so the server refuses it if the changes have become others.
import { el, lines, draw, empty, count, code } from './elements.js';
import { guarded } from './guard.js';
import { badge } from './records.js';

const PAGE = 200;
const OPEN_LINES = 300; // a longer patch starts folded
const MAX_LINES = 5000;
const LOOKS = { added: 'good', modified: 'plain', deleted: 'bad' };

// Git's lines before the first hunk say only what the row says, but for modes and binary files.
function patchView(patch) {
  const rows = [];
  let [before, after, inHunk] = [0, 0, false];
  for (const line of patch.split('\n').slice(0, -1)) {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    const row = (look, old, now, text = line) => rows.push(el(`div.${look}`,
      el('span.number', { 'aria-hidden': true }, old), el('span.number', { 'aria-hidden': true }, now), el('span', lines(text))));
    if (hunk) [before, after, inHunk] = [Number(hunk[1]), Number(hunk[2]), true];
    if (line.startsWith('diff ')) inHunk = false;
    if (line === 'GIT binary patch' || rows.length >= MAX_LINES) {
      row('hunk', '', '', inHunk ? 'There is more: see portero diff.' : 'A binary file.');
      break;
    }
    if (hunk || line.startsWith('\\') || (!inHunk && /^(old|new|deleted)( file)? mode (?!100644$)|^Binary /.test(line))) row('hunk', '', '');
    else if (inHunk && line[0] === '+') row('plus', '', after++);
    else if (inHunk && line[0] === '-') row('minus', before++, '');
    else if (inHunk) row('same', before++, after++);
  }
  return rows.length ? el('div.patch', rows) : el('p.note', 'There is no text to compare.');
}

export function changesView({ api, act, shared, update: redraw }, run) {
  const node = el('div.stack');
  let set = null;
  let problem = null;
  let outcome = null;
  let isBusy = false;
  let chosen = new Set();
  let opened = new Map();
  let shown = PAGE;
  let route = null;
  let drawn = null;

  const canChoose = (change) => (change.waiting || change.applied) && !change.conflict && !change.obstacle && set.run === run;
  const render = () => draw(node, outcome, set ? setView() : problem);

  async function load() {
    const earlier = set?.sha256;
    [set, problem] = await api(`runs/${run}/changes`).then((answer) => [answer, null],
      (error) => [null, empty(error.status === 404 ? 'No changes' : 'The changes cannot be shown', error.message)]);
    const isChosen = (change) => (set.sha256 === earlier ? chosen.has(change.id) : !change.guarded || (set.staged && change.applied));
    chosen = new Set(set?.changes.filter((change) => canChoose(change) && isChosen(change)).map(({ id }) => id));
    if (set?.sha256 !== earlier) opened = new Map();
  }

  async function perform(verb, ids, question) {
    if (isBusy || (question && !confirm(question))) return;
    isBusy = true;
    render();
    const { answer, error } = await act(`runs/${run}/${verb}`, { sha256: set.sha256, ids });
    await load();
    outcome = el(`pre.warning.outcome.${error ? 'bad' : 'good'}`, { role: error ? 'alert' : 'status', tabindex: -1 },
      lines((error?.message ?? answer.said).replace(/^portero: /gm, '').trim()));
    isBusy = false;
    render();
    node.querySelector('.outcome').focus();
    redraw();
  }

  async function toggle(change, isOpen) {
    if (isOpen === Boolean(opened.get(change.id))) return;
    opened.set(change.id, isOpen);
    if (isOpen && change.patch === undefined && !change.no_patch) {
      const answer = await api(`runs/${run}/changes?id=${change.id}`).catch((error) => ({ error }));
      Object.assign(change, answer.sha256 === set?.sha256 ? answer.changes[0]
        : { no_patch: answer.error?.message ?? 'the changes are no longer these; open this tab again' });
    }
    render();
  }

  function changeCard(change) {
    const tick = ({ target }) => {
      chosen[target.checked ? 'add' : 'delete'](change.id);
      render();
    };
    if (!opened.has(change.id)) opened.set(change.id, change.patch?.split('\n').length < OPEN_LINES);
    const isOpen = opened.get(change.id);
    return el('article.card.change', { 'data-key': change.id },
      el('input', { type: 'checkbox', checked: chosen.has(change.id), disabled: !canChoose(change), change: tick, 'aria-label': `Choose ${change.path}` }),
      el('details', { open: isOpen, toggle: ({ target }) => toggle(change, target.open) },
        el('summary', el('code', change.path, change.type === 'folder' && '/'),
          change.guarded && badge('guarded', 'wait'), change.conflict && badge('conflict', 'alarm'), badge(change.change, LOOKS[change.change])),
        change.guarded && el('p.warning.wait', 'Programs on the host run or obey this path. It is written only if you tick it.'),
        change.conflict && el('p.warning.bad', 'This path has also changed on the host, so it is left as it is there.'),
        change.obstacle && el('p.warning.plain', `It cannot be written: ${change.obstacle}.`),
        isOpen && (change.no_patch ? el('p.note', `No diff: ${change.no_patch}.`)
          : change.patch === undefined ? el('p.note', 'Loading…') : patchView(change.patch))));
  }

  function group(name, changes, verb, label) {
    const picked = changes.filter(({ id }) => chosen.has(id));
    const ids = picked.map(({ id }) => id);
    const named = picked.filter((change) => change.guarded && (verb === 'apply' || !set.staged));
    const question = named.length > 0 && `This writes ${count(named.length, 'guarded path')}, which programs on the host run or obey. Go on?`;
    const tickAll = () => {
      changes.forEach((change) => chosen[ids.length || change.guarded || !canChoose(change) ? 'delete' : 'add'](change.id));
      render();
    };
    const rank = (change) => (change.guarded || change.conflict ? 0 : change.in_git ? 2 : 1);
    const canAct = verb && set.run === run;
    const showMore = () => {
      shown += PAGE;
      render();
    };
    return changes.length > 0 && el('section.stack', { 'data-key': `${name} ${set.sha256}` },
      el('div.actions', el('h2', `${name}: ${count(changes.length, 'change')}`),
        isBusy ? el('span.note', 'Working…') : canAct && [
          el('button', { click: tickAll }, ids.length ? 'Choose none' : 'Choose all'),
          verb === 'apply' && guarded('button.reject.discard', 'discard', 'Discard all',
            () => perform('discard', undefined, 'Drop all that waits, for good?')),
          ids.length ? guarded(`button.primary.${verb}`, verb, `${label} ${count(ids.length, 'change')}`, () => perform(verb, ids, question))
            : el('button', { disabled: true }, `${label} none`)]),
      changes.toSorted((a, b) => rank(a) - rank(b)).slice(0, shown).map(changeCard),
      changes.length > shown && el('div.more', el('button', { click: showMore }, `Show more of the other ${(changes.length - shown).toLocaleString()}`)));
  }

  const setView = () => [
    el('p.note', set.staged ? 'Staged for ' : 'Made in ', code(set.folder), ' · ', code(`sha256 ${set.sha256.slice(0, 16)}`)),
    set.run !== run && el('p.warning.wait', 'This stage was resumed, and is applied from ',
      el('a', { href: `#/runs/${encodeURIComponent(set.run)}/changes` }, `run ${set.run.slice(0, 8)}`), '.'),
    set.gaps.map((gap) => el('p.warning.wait', `The list may be incomplete: ${gap}`)),
    group('Waiting', set.changes.filter((change) => change.waiting), 'apply', 'Apply'),
    group('On the host', set.changes.filter((change) => change.applied), 'undo', 'Undo'),
    group('Undone', set.changes.filter((change) => !change.waiting && !change.applied)),
  ];

  async function update(next) {
    const bar = shared.status.no_changes ?? (shared.status.live.includes(run) && 'they are known once the run has ended');
    if (next === route && bar === drawn) return;
    [route, drawn, outcome] = [next, bar, null];
    if (bar) [set, problem] = [null, empty('The changes are not shown', `${bar[0].toUpperCase()}${bar.slice(1)}.`)];
    else await load();
    render();
  }

  return { node, update };
}
