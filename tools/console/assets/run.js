// One run: who started it, and its timeline, its conversation and its changes.
import { el, draw, title, count, moment, code, search } from './elements.js';
import { guarded } from './guard.js';
import { agentTree, badge, command } from './records.js';
import { changesView } from './changes.js';
import { conversationView } from './conversation.js';
import { timelineView } from './timeline.js';

const VIEWS = { timeline: ['Timeline', timelineView], conversation: ['Conversation', conversationView], changes: ['Changes', changesView] };
const SAVE_MS = 60000;

export function runPage(context, id) {
  const { api, act, tell, shared, go } = context;
  const header = el('header');
  const node = el('div.sheet.run', header);
  const views = {};
  let run = null;
  let version = null;

  const stop = async () => {
    if (!confirm('Stop this run, and kill everything in its capsule?')) return;
    const { error } = await act(`runs/${id}/stop`, {});
    tell(error?.message ?? 'The run was stopped.', error);
  };

  // It is typed as plain bytes, so that no browser shows it as a page of this origin.
  async function saveReport() {
    try {
      const href = URL.createObjectURL(new Blob([await api(`runs/${id}/report`)], { type: 'application/octet-stream' }));
      el('a', { href, download: `portero-${id}.html` }).click();
      setTimeout(() => URL.revokeObjectURL(href), SAVE_MS);
    } catch (error) {
      tell(error.message, error);
    }
  }

  const drawHeader = (view) => draw(header,
    el('div.title', title(run.agent), badge(run.state),
      el('span.end', el('button.report', { click: saveReport }, 'Report'),
        run.state === 'live' && guarded('button.reject', 'stop', 'Stop run', stop))),
    el('p', el('code.command', { title: command(run.argv) }, command(run.argv)), el('span', moment(run.started)),
      run.requester && el('span', `by ${run.requester}`, run.profile && ` as ${run.profile}`),
      el('span.totals', `${count(run.attempts, 'attempt')}, ${run.refused.toLocaleString()} refused · `, code(run.run))),
    agentTree(run, (agent) => el('a', { href: `#/runs/${id}${search({ agent })}` }, agent)),
    el('nav.tabs', { 'aria-label': 'Views of the run' }, Object.entries(VIEWS).map(([name, [label]]) =>
      el('a', { href: `#/runs/${id}${name === 'timeline' ? '' : `/${name}`}`, 'aria-current': name === view && 'page' }, label))));

  // Puts the view in place at once, so that its scroll position can be restored.
  function enter({ view }) {
    views[view] ??= VIEWS[view][1](context, id);
    if (node.lastChild === views[view].node) return;
    if (node.lastChild !== header) node.lastChild.remove();
    node.append(views[view].node);
    node.classList.remove('open');
    node.classList.toggle('full', view === 'timeline');
  }

  async function update(route) {
    const known = [...shared.live, ...shared.runs].find((each) => each.run === id);
    if (known) run = known;
    else if (version !== shared.version) [run] = (await api(`runs${search({ run: id })}`)).runs;
    version = shared.version;
    if (run.run !== id) return go(location.hash.replace(`/runs/${id}`, `/runs/${encodeURIComponent(run.run)}`), true);
    drawHeader(route.view);
    return views[route.view].update(route);
  }

  return { node, enter, update };
}
