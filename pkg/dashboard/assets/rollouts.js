// The list of rollouts, and one rollout's progress by cluster.
import { actionButton, ask, toast } from './actions.js';
import { get, Refusal } from './api.js';
import { h } from './dom.js';
import { linkTo, pathOf } from './route.js';
import { age, badge, banner, card, clusterLink, command, empty, maps, muted, number, pagedTable, search, stats, text, title, toneOf } from './widgets.js';

const states = ['Succeeded', 'Soaking', 'Progressing', 'Failed', 'TimedOut', 'Blocked', 'Unselected', 'Pending'];

const phase = (r) => [badge(r.phase), r.paused && r.phase !== 'Paused' && badge('Paused')];

export function rolloutsPage(rollouts) {
  return [title({ name: 'Rollouts' }), !rollouts.total
    ? empty('Nothing is deployed', 'This sends manifests to the clusters that a label selects, a few clusters at a time.', command('deploy NAME -f DIR -l env=prod'))
    : card('Deployments', pagedTable(rollouts, (r) => `${r.namespace}/${r.name}`, {
      Name: (r) => h('a', { href: linkTo('rollouts', r.namespace, r.name) }, r.name),
      Namespace: (r) => r.namespace,
      Phase: phase,
      Revision: (r) => r.revision || muted('–'),
      Progress: (r) => text(r.message),
      Age: (r) => age(r.created),
    }))];
}

export function rolloutPage({ rollout: r, counts, map, clusters }) {
  const total = Object.values(counts).reduce((sum, n) => sum + n, 0);
  return [
    title({ name: r.name, parent: { name: 'Rollouts', href: '#/rollouts' }, beside: [phase(r), muted(`Revision ${r.revision} in ${r.namespace}`)], tools: tools(r) }),
    banner(toneOf(r.phase), '', text(r.message), r.notes?.map((note) => h('div.text.muted', null, note))),
    total > 0 && [
      stats(counts, states, ['Succeeded', 'Progressing', 'Failed', 'Pending']),
      card('Progress', h('div.body', null,
        h('div.bar', { role: 'progressbar', 'aria-label': 'Clusters that succeeded', 'aria-valuemax': total, 'aria-valuenow': counts.Succeeded ?? 0 },
          states.map((state) => counts[state] && h(`span.${toneOf(state)}`, { 'data-key': state, grow: counts[state] }))),
        map && maps(map)), muted(`${number(counts.Succeeded ?? 0)} of ${number(total)} succeeded`)),
      card('Clusters', pagedTable(clusters, (c) => c.name, {
        Cluster: (c) => clusterLink(c.name),
        State: (c) => badge(c.state),
        Revision: (c) => c.revision || muted('–'),
        Message: (c) => text(c.message),
      }), search('Search by name')),
    ],
  ];
}

function tools({ namespace, name, paused, placements }) {
  const path = pathOf('rollouts', namespace, name);
  return [
    placements?.map((placement) => h('a', { href: linkTo('placements', namespace, placement) }, placements.length > 1 ? `Placement ${placement}` : 'Why these clusters?')),
    actionButton({ label: paused ? 'Resume' : 'Pause', about: name, path: `${path}/${paused ? 'resume' : 'pause'}` }),
    actionButton({ label: 'Undo', about: name, path: `${path}/undo`, prepare: () => chooseRevision(path, name) }),
  ];
}

async function chooseRevision(path, name) {
  const { data, error } = await get(`${path}/history`);
  if (error) throw new Refusal(0, error);
  const earlier = data.revisions.filter((r) => !r.current);
  if (!earlier.length) {
    toast('warn', `${name} has no earlier revision to go back to.`);
    return null;
  }
  const form = await ask(`Roll ${name} back?`, [
    h('p', null, 'The manifests of this revision are rolled out again. The selection and the rollout settings stay as they are.'),
    data.warnings?.map((warning) => banner('warn', '', warning)),
    h('div', { role: 'radiogroup', 'aria-label': 'Revision' }, earlier.map((r) => h('label.choice', null,
      h('input', { type: 'radio', name: 'revision', value: r.revision, required: true, checked: r.revision === data.suggested }),
      h('span', null, `Revision ${r.revision}`, h('div.text.muted.clamp', null, r.changes?.map((c) => `${c.action} ${c.object}`).join(', '))),
      r.outcome && badge(r.outcome), age(r.created)))),
  ], 'Roll back');
  return form && { revision: Number(new FormData(form).get('revision')) };
}
