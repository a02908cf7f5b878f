// The overview: what is wrong, the map, and the table of clusters.
import { h } from './dom.js';
import { linkTo, parameter, refine, withQuery } from './route.js';
import {
  age, badge, banner, card, clusterLink, command, counted, empty, labelChips, maps, muted, note, number, pagedTable, search, stats, title, toneOf,
} from './widgets.js';

const states = ['Available', 'Degraded', 'Unavailable', 'Offline', 'Pending', 'Joining', 'Denied', 'Removing'];

export function fleetPage(fleet) {
  if (!fleet.total) {
    return [title({ name: 'Fleet' }), fleet.trouble.length > 0 && attention(fleet),
      empty('No clusters yet', 'Clusters appear here as they join. Get the command that joins one:', command('token create'),
        h('p', null, 'Or look around with a simulated fleet:'), command('simulate --clusters 20'))];
  }
  return [
    title({ name: 'Fleet', tools: search('Search by name or label, such as env=prod', fleet.searchError) }),
    fleet.searchError && banner('warn', 'Search', fleet.searchError),
    stats(fleet.counts, states, states.slice(0, 5)),
    fleet.map && h('div.columns', null, attention(fleet), card('Map', h('div.body', null, maps(fleet.map)), grouping(fleet.groupings))),
    card('Clusters', pagedTable(fleet.clusters, (c) => c.name, {
      Name: (c) => clusterLink(c.name),
      State: (c) => badge(c.health),
      'Works ready': (c) => (c.works ? `${c.readyWorks}/${c.works.length}` : muted('–')),
      Labels: (c) => labelChips(Object.entries(c.labels ?? {}).filter(([key]) => !key.includes('open-cluster-management.io/')).slice(0, 6)),
      Set: (c) => c.set || muted('–'),
      Kubernetes: (c) => c.kubernetes?.slice(0, 40) || muted('–'),
      Age: (c) => age(c.created),
    }), muted(`${number(fleet.clusters.total)} of ${number(fleet.total)}`)),
  ];
}

function attention({ trouble, moreTrouble }) {
  if (!trouble.length) return card('Needs attention', note('Nothing needs attention.'));
  return card('Needs attention', h('ul.problems', null,
    trouble.map((t) => h('li', { 'data-key': `${t.reason} ${t.object}` },
      h('div.line', null, subject(t), badge(t.reason, t.cluster ? toneOf(t.health) : toneOf(t.reason))),
      h('p.text.clamp', { title: t.message }, t.message))),
    moreTrouble > 0 && h('li.muted', null, `${counted(moreTrouble, 'more problem')}; filter by state or label to see them.`)));
}

function subject({ cluster, others, health, object = '' }) {
  const [kind, name] = object.split(' ');
  if (!cluster) return kind === 'rollout' ? h('a', { href: linkTo('rollouts', ...name.split('/')) }, object) : object;
  return h('span.text', null,
    kind === 'request' ? [h('a', { href: linkTo('joins') }, 'join request'), muted(' for ')] : object && [object, muted(' on ')],
    clusterLink(cluster), others && h('a', { href: withQuery({ state: health }) }, muted(` and ${number(others)} more`)));
}

function grouping(keys) {
  if (!keys) return null;
  const option = (value, label) => h('option', { value, 'data-key': value, selected: value === parameter('by') }, label);
  return h('label.muted', null, 'Group by ', h('select', { onchange: (event) => refine({ by: event.target.value }) },
    option('', 'nothing'), keys.map((key) => option(key, key))));
}
