// Buttons that change something on the hub, with their questions and outcomes.
import { post, Refusal } from './api.js';
import { h } from './dom.js';

const running = new Set();

export function toast(tone, message) {
  const element = h(`div.banner.${tone}`, null, h('span', null, message), h('button.quiet', { onclick: () => element.remove() }, 'Dismiss'));
  document.getElementById('toasts').append(element);
  // An error stays until it is read.
  if (tone === 'good') setTimeout(() => element.remove(), 6000);
}

// ask resolves to the dialog's form if the user agrees, else to null.
export function ask(question, content, verb) {
  const dialog = document.querySelector('dialog');
  const form = h('form.stack', { onsubmit: (event) => { event.preventDefault(); dialog.close('yes'); } },
    h('h2.text', { id: 'question' }, question), content,
    h('div.tools', null,
      h('button', { type: 'button', autofocus: true, onclick: () => dialog.close() }, 'Cancel'),
      h('button.primary', { type: 'submit' }, verb)));
  dialog.replaceChildren(form);
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => { dialog.onclose = () => resolve(dialog.returnValue === 'yes' ? form : null); });
}

// actionButton posts to path. Prepare, if given, resolves to the body, or to
// null to call the action off.
export function actionButton({ label, about, path, style, prepare = () => ({}) }) {
  async function onclick(event) {
    // The second half of a double click may land on another row's button.
    if (event.detail > 1 || running.has(path)) return;
    running.add(path);
    event.target.setAttribute('aria-disabled', 'true');
    try {
      const body = await prepare();
      if (body) toast('good', (await post(path, body)).message);
    } catch (error) {
      toast('bad', error instanceof Refusal ? `${label} failed: ${error.message}` : `${label} got no answer: is 'controlplane ui' still running?`);
    } finally {
      running.delete(path);
      event.target.setAttribute('aria-disabled', 'false');
    }
  }
  return h(style ? `button.${style}` : 'button', { 'data-key': path, 'aria-label': `${label} ${about}`, 'aria-disabled': String(running.has(path)), onclick }, label);
}
