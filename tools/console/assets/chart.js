// A bar chart. Each bar is a link with its figure as its name, and the arrow keys move among them.
import { el, arrows } from './elements.js';

// A bar is {label, values, href}; `values` are stacked, one for each series. `format` words a total.
export function chart(name, bars, format) {
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const most = Math.max(...bars.map(({ values }) => sum(values)));
  const stop = Math.max(bars.findLastIndex(({ values }) => sum(values) > 0), 0);

  function barView({ label, values, href }, index) {
    const text = `${label}: ${format(sum(values))}`;
    const scale = sum(values) && Math.max(sum(values) / most * 100, 2) / sum(values); // the least still shows
    return el('li', el('a', { href, role: !href && 'img', 'aria-label': text, 'data-tip': text, tabindex: index === stop ? 0 : -1 },
      el('svg', { viewBox: '0 0 1 100', preserveAspectRatio: 'none', 'aria-hidden': true }, values.map((value, series) =>
        value > 0 && el(`rect.series${series}`, { width: 1, height: value * scale, y: 100 - sum(values.slice(0, series + 1)) * scale })))));
  }

  return el('figure.chart', { 'aria-label': name },
    el('span.note', most ? `Highest: ${format(most)}` : 'None in this time'),
    el('ol.bars', { keydown: arrows() }, bars.map(barView)),
    el('div.axis', { 'aria-hidden': true }, [0, bars.length >> 1, bars.length - 1].map((index) => el('span', bars[index].label))));
}
