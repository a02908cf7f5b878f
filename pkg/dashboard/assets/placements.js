// The list of Placements, and why one chose what it chose.
import { h } from './dom.js';
import { linkTo } from './route.js';
import { age, badge, banner, card, clusterLink, command, counted, empty, muted, number, pagedTable, search, stats, text, title, toneOf } from './widgets.js';

export function placementsPage(placements) {
  return [title({ name: 'Placements' }), !placements.total
    ? empty('No Placements yet', 'A Placement selects clusters by their labels, claims and scores. Each deployment gets one.', command('deploy NAME -f DIR -l env=prod'))
    : card('Selections', pagedTable(placements, (p) => `${p.namespace}/${p.name}`, {
      Name: (p) => h('a', { href: linkTo('placements', p.namespace, p.name) }, p.name),
      Namespace: (p) => p.namespace,
      State: (p) => badge(p.state),
      Selected: (p) => number(p.selected),
      Message: (p) => text(p.message),
      Age: (p) => age(p.created),
    }))];
}

export function placementPage({ placement, explanation, counts, selected, clusters }) {
  const reasons = Object.keys(counts).sort((a, b) => (toneOf(b) === 'good') - (toneOf(a) === 'good'));
  const sets = explanation.clusterSets?.length ? `, from the sets ${explanation.clusterSets.join(', ')}` : '';
  const scores = (explanation.prioritizers ?? []).map(({ name, weight }) => [`${name} ×${weight}`, (c) => c.scores?.[name] ?? muted('–')]);
  return [
    title({
      name: placement.name, parent: { name: 'Placements', href: '#/placements' },
      beside: [badge(placement.state), muted(`In ${placement.namespace}; selects ${counted(selected, 'cluster')}${sets}`)],
    }),
    explanation.notes?.map((note) => banner(explanation.misconfigured ? 'bad' : 'warn', '', text(note))),
    reasons.length > 0 && [
      stats(counts, reasons),
      card('Clusters', pagedTable(clusters, (c) => c.name, {
        Cluster: (c) => clusterLink(c.name),
        Outcome: (c) => [badge(c.selected ? 'Selected' : 'LeftOut'), c.selected !== c.published && muted(' pending')],
        Why: (c) => text(c.detail),
        Group: (c) => (c.group ? `${c.group.index} ${c.group.name ?? ''}` : muted('–')),
        Score: (c) => c.score ?? muted('–'),
        ...Object.fromEntries(scores),
      }), search('Search by name')),
    ],
  ];
}
