// Shows the page that the address names, and keeps it current.
import { adoptKey, get, Refusal } from './api.js';
import { clusterPage } from './cluster.js';
import { h, render } from './dom.js';
import { fleetPage } from './fleet.js';
import { joinsPage } from './joins.js';
import './map.js';
import { placementPage, placementsPage } from './placements.js';
import { rolloutPage, rolloutsPage } from './rollouts.js';
import { current } from './route.js';
import { banner, command, empty, number } from './widgets.js';

// Pages are found by the shape of their path, which is also that of their data.
const pages = new Map([
  ['', { section: 'fleet', show: fleetPage }],
  ['clusters/*', { section: 'fleet', show: clusterPage }],
  ['joins', { section: 'joins', show: joinsPage }],
  ['rollouts', { section: 'rollouts', show: rolloutsPage }],
  ['rollouts/*/*', { section: 'rollouts', show: rolloutPage }],
  ['placements', { section: 'placements', show: placementsPage }],
  ['placements/*/*', { section: 'placements', show: placementPage }],
]);
// A fleet that never rests is drawn no more often than this, in milliseconds.
const pace = 700;

const main = document.querySelector('main');
const byId = (id) => document.getElementById(id);
let following = new AbortController();
let shownPath;

function showLink(tone, state, banners) {
  byId('link').className = `badge ${tone}`;
  if (byId('link').textContent !== state) byId('link').textContent = state;
  main.classList.toggle('stale', tone === 'bad');
  render(byId('banners'), banners);
}

function showContent(path, content) {
  if (path !== shownPath) {
    main.replaceChildren();
    scrollTo(0, 0);
    if (shownPath !== undefined) main.focus({ preventScroll: true });
    shownPath = path;
  }
  const hadFocus = main.contains(document.activeElement);
  render(main, content);
  if (hadFocus && document.activeElement === document.body) main.focus({ preventScroll: true });
  document.title = [main.querySelector('h1')?.textContent, 'controlplane'].filter(Boolean).join(' · ');
}

function showView(page, path, view) {
  showLink(view.outage ? 'bad' : 'good', view.outage ? 'Disconnected' : 'Live', [
    view.outage && banner('bad', 'The hub does not answer', `This is the last known state; trying again. ${view.outage}`),
    view.refused && banner('warn', 'Partial view', `Your rights do not let you list and watch ${view.refused.join(', ')} across the hub, so they are left out.`),
  ]);
  byId('hub').textContent = view.hub;
  Object.assign(byId('joins'), { hidden: !view.joins, textContent: number(view.joins) });
  showContent(path, view.error ? empty('This cannot be shown', view.error) : page.show(view.data));
}

function showFailure(path, error) {
  if (error instanceof Refusal && error.status === 401) {
    showLink('idle', 'Locked', []);
    showContent(path, empty('This page needs its link', error.message, command('ui')));
    return;
  }
  showLink('bad', 'Disconnected', error instanceof Refusal
    ? banner('bad', 'The dashboard refused', error.message)
    : banner('bad', 'The dashboard has stopped', 'This is the last known state. Run ', command('ui'), ' again and open its link.'));
}

async function follow() {
  following.abort();
  following = new AbortController();
  const { signal } = following;
  adoptKey();
  const { parts, path, query } = current();
  const page = pages.get(parts.map((part, i) => (i ? '*' : part)).join('/'));
  for (const link of document.querySelectorAll('nav a')) link.ariaCurrent = link.dataset.section === page?.section ? 'page' : null;
  if (!page) {
    showContent(path, empty('There is no such page', h('a', { href: '#/' }, 'Go to the fleet')));
    return;
  }
  // A hidden tab rests: browsers allow only six connections to one host.
  do {
    const view = await get(`${parts.join('/') || 'fleet'}?${query}`, signal).catch((error) => error);
    if (signal.aborted) return;
    if (view instanceof Error) showFailure(path, view);
    else showView(page, path, view);
    query.set('after', view.version ?? 0);
    await new Promise((resolve) => { setTimeout(resolve, pace); });
  } while (!signal.aborted && !document.hidden);
}

addEventListener('hashchange', follow);
document.addEventListener('visibilitychange', follow);
addEventListener('keydown', (event) => {
  const search = main.querySelector('input[type=search]');
  if (event.key !== '/' || !search || event.target.matches('input, select') || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
byId('skip').onclick = () => main.focus();
follow();
