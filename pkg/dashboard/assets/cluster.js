// One cluster: its problems, works, add-ons, conditions and events.
import { actionButton, ask } from './actions.js';
import { h } from './dom.js';
import { linkTo, pathOf } from './route.js';
import { age, badge, banner, card, labelChips, muted, note, table, text, title, toneOf, words } from './widgets.js';

export function clusterPage(c) {
  const list = (heading, items, none, keyOf, columns) => card(heading, items?.length ? table(items, keyOf, columns) : note(none));
  const progress = { Name: (w) => w.name, State: (w) => badge(w.state), Message: (w) => text(w.message) };
  return [
    title({ name: c.name, parent: { name: 'Fleet', href: '#/' }, beside: badge(c.health), tools: tools(c) }),
    c.problems?.map((p) => banner(toneOf(c.health), words(p.reason), text([p.object && `${p.object}: `, p.message]))),
    h('div.columns.wide', null,
      h('div.stack', null,
        list('Works', c.works, 'Nothing is sent to this cluster.', (w) => w.name, progress),
        list('Add-ons', c.addOns, 'It has no add-ons.', (a) => a.name, progress),
        list('Conditions', c.conditions, 'It has reported nothing yet.', (k) => k.type, {
          Type: (k) => k.type,
          Status: (k) => k.status,
          Message: (k) => text([h('div', null, k.reason), muted(k.message)]),
          Since: (k) => age(k.lastTransitionTime),
        }),
        list('Events', c.events, c.eventsError ?? 'There are no recent events.', () => null, {
          Reason: (e) => badge(e.reason, toneOf(e.type)),
          Message: (e) => text([h('div', null, e.object), muted(e.message)]),
          Age: (e) => age(e.time),
        })),
      h('div.stack', null, details(c),
        c.labels && card('Labels', h('div.body', null, labelChips(Object.entries(c.labels)))),
        c.claims && card('Claims', h('dl.body.long', null, c.claims.map(({ name, value }) => pair(name, value)))))),
  ];
}

const pair = (name, value) => value && [h('dt.text', null, name), h('dd.text', null, value)];

function details(c) {
  return card('Details', [
    h('dl.body', null, pair('Kubernetes', c.kubernetes), pair('Agent', c.agent), pair('Set', c.set),
      pair('Allocatable CPU', c.allocatable?.cpu), pair('Allocatable memory', c.allocatable?.memory), pair('Age', age(c.created)),
      c.taints?.map((taint) => pair('Taint', `${taint.key}${taint.value ? `=${taint.value}` : ''}:${taint.effect}`))),
    c.agent === 'stock' && note('The stock agent deletes a workload an hour after the hub loses its work, as in a restore of old data.'),
  ]);
}

function tools({ name, state, accepted, enrolled }) {
  const path = pathOf('clusters', name);
  if (state === 'Removing') return null;
  if (accepted) {
    const effect = h('p', null, 'Its agent loses all access to the hub. Its workloads keep running, and accepting it undoes this.');
    return actionButton({ label: 'Deny', about: name, path: `${path}/deny`, style: 'danger', prepare: async () => await ask(`Deny ${name}?`, effect, 'Deny') && {} });
  }
  // A new agent is accepted where the user sees who asks.
  return enrolled ? actionButton({ label: 'Accept', about: name, path: `${path}/accept`, style: 'primary' }) : h('a', { href: linkTo('joins') }, 'See who asks to join');
}
