// The parts that pages are made of.
import { h } from './dom.js';
import { linkTo, parameter, refine, withQuery } from './route.js';

const tones = new Map(Object.entries({
  good: 'Available Ready Succeeded Complete Passed Satisfied Selected InClusterSet MatchesPredicate Ranked TaintTolerated',
  bad: 'Offline Unavailable Failing Unhealthy Failed TimedOut Stalled Misconfigured CELError',
  warn: 'Degraded Held Stuck Blocked RolledBack Unselected Unsatisfied Warning Tainted WithinOfflineGrace KeptAfterCELError Kept',
  busy: 'Joining Waiting Progressing Soaking Installing',
}).flatMap(([tone, states]) => states.split(' ').map((state) => [state, tone])));

export const toneOf = (state) => tones.get(state) ?? 'idle';

// words turns NoPredicateMatches into "No predicate matches".
export const words = (state) => state.replace(/([A-Z])([A-Z][a-z])/g, '$1 $2').replace(/([a-z])([A-Z])/g, '$1 $2').replace(/ [A-Z][a-z]/g, (start) => start.toLowerCase());

export const number = (n) => n.toLocaleString('en');

export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export const badge = (state, tone = toneOf(state)) => h(`span.badge.${tone}`, null, words(state));

// text holds what others wrote: it wraps anywhere and cannot turn its neighbours around.
export const text = (content) => h('span.text', null, content);

export const muted = (...content) => h('span.muted', null, content);

export const clusterLink = (name) => h('a', { href: linkTo('clusters', name) }, name);

export function age(time) {
  const seconds = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'm']].find(([size]) => seconds >= 2 * size) ?? [1, 's'];
  return h('time.muted', { datetime: time, title: new Date(time).toLocaleString() }, `${Math.floor(seconds / size)}${unit}`);
}

export const title = ({ name, parent, beside, tools }) => h('div.title', null,
  parent && h('a.crumb', { href: parent.href }, `← ${parent.name}`),
  h('h1', null, name), beside, h('div.tools', null, tools));

export const card = (heading, content, tools) => h('section.card', { 'data-key': heading, 'aria-label': heading },
  h('div.head', null, h('h2', null, heading), tools && h('div.tools', null, tools)), content);

export const note = (...content) => h('p.body.muted', null, content);

export const banner = (tone, heading, ...content) => h(`div.banner.${tone}`, null, heading && h('strong', null, heading), content);

export const command = (line) => h('code', null, `controlplane ${line}`);

export const empty = (heading, explanation, ...cure) => h('div.empty.card', null, h('h2', null, heading), h('p.text', null, explanation), cure);

// table takes columns as {heading: (row) => cell}.
export const table = (items, keyOf, columns) => h('div.scroll', null, h('table', null,
  h('thead', null, h('tr', null, Object.keys(columns).map((heading) => h('th', { scope: 'col' }, heading)))),
  h('tbody', null, items.map((item) => h('tr', { 'data-key': keyOf(item) }, Object.values(columns).map((cell) => h('td', null, cell(item))))))));

// pagedTable is a table of one page of rows, with buttons to the others.
export function pagedTable(rows, keyOf, columns) {
  if (!rows.total) return note('Nothing matches. ', h('a', { href: withQuery({ q: '', state: '' }) }, 'Clear the filters'));
  const turn = (label, page) => {
    const exists = page >= 1 && page <= rows.pages;
    return h('button', { 'aria-disabled': String(!exists), onclick: () => exists && refine({ page }) }, label);
  };
  return [table(rows.items, keyOf, columns), rows.pages > 1 && h('div.pager', null,
    muted(`Page ${number(rows.page)} of ${number(rows.pages)}, ${number(rows.total)} in all`),
    h('div.tools', null, turn('Previous', rows.page - 1), turn('Next', rows.page + 1)))];
}

export const search = (label, invalid) => h('input', {
  type: 'search', placeholder: label, 'aria-label': label, 'aria-keyshortcuts': '/', 'aria-invalid': String(Boolean(invalid)),
  value: parameter('q'), spellcheck: 'false', autocomplete: 'off', maxlength: 1000, oninput: (event) => refine({ q: event.target.value }),
});

// stats shows a count for each state; each is a link that filters by it.
export function stats(counts, order, always = []) {
  const chosen = parameter('state');
  const stat = (state, name, tone, count) => h(`a.stat.card.${tone}${count ? '' : '.zero'}`,
    { 'data-key': state, href: withQuery({ state: state === chosen ? '' : state }), 'aria-current': state !== '' && state === chosen && 'true' },
    h('div.name', null, name), h('div.number', null, number(count)));
  const states = [...new Set([...order, ...Object.keys(counts)])].filter((state) => counts[state] || always.includes(state) || state === chosen);
  return h('div.stats', null, stat('', 'Clusters', 'all', Object.values(counts).reduce((sum, n) => sum + n, 0)),
    states.map((state) => stat(state, words(state), toneOf(state), counts[state] ?? 0)));
}

export const maps = (groups) => h('div.maps', null, groups.map((group) => h('div', { 'data-key': group.title },
  group.title && h('h3.text', null, group.title, ' ', muted(number(group.names.length))),
  h('cluster-map', {
    tabindex: 0, role: 'application',
    'aria-label': `Map of ${counted(group.names.length, 'cluster')}. Arrow keys move, Enter opens.`,
    model: { ...group, fleetSize: groups.reduce((sum, { names }) => sum + names.length, 0) },
  }))));

export function labelChips(labels) {
  return h('div.chips', null, labels.map(([key, value]) => h('a.chip',
    { href: `#/?${new URLSearchParams({ q: `${key}=${value}` })}` }, value ? `${key}=${value}` : key)));
}
