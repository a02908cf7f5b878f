// The agents that ask to join.
import { actionButton, ask } from './actions.js';
import { h } from './dom.js';
import { pathOf } from './route.js';
import { age, badge, card, clusterLink, command, counted, empty, muted, pagedTable, text, title } from './widgets.js';

export function joinsPage(joins) {
  return [title({ name: 'Joins' }), !joins.total
    ? empty('No cluster asks to join', 'An agent waits here until you accept it, unless its token approves it. Get the command that joins a cluster:', command('token create'))
    : card('Requests', pagedTable(joins, (j) => j.request, {
      Cluster: (j) => clusterLink(j.cluster),
      State: (j) => [standing(j), warning(j) && h('div.text.muted', null, warning(j))],
      Agent: (j) => text(j.agent),
      'Asked by': (j) => [j.user, h('div', null, muted(j.request))],
      Age: (j) => age(j.created),
      '': (j) => h('div.tools', null, answers(j)),
    }))];
}

function standing({ denied, taken }) {
  if (denied) return badge('Denied');
  return taken ? badge('NameTaken', 'warn') : badge('Waiting');
}

function warning({ taken, rivals, request }) {
  if (taken) return `Another agent has this name. To turn only this one down: kubectl delete csr ${request}`;
  return rivals > 0 && `${counted(rivals + 1, 'agent')} ask for this name. Accept only the one that you started.`;
}

function answers({ cluster, request, agent, taken, denied }) {
  const path = pathOf('clusters', cluster);
  // Denying goes by name, and would cut off the agent that has it.
  if (taken) {
    const warning = h('p.text', null, `Agent ${agent} takes over the cluster and all that is sent to it. The present agent is locked out for good.`);
    return actionButton({
      label: 'Replace', about: cluster, path: `${path}/accept`, style: 'danger',
      prepare: async () => await ask(`Replace the agent of ${cluster}?`, warning, 'Replace') && { request, replace: true },
    });
  }
  return [
    !denied && actionButton({ label: 'Deny', about: cluster, path: `${path}/deny`, style: 'danger' }),
    actionButton({ label: 'Accept', about: cluster, path: `${path}/accept`, style: 'primary', prepare: () => ({ request }) }),
  ];
}
