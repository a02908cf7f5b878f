// Talks to `controlplane ui`.

// adoptKey moves the key out of the address, where a shared screen or a copied
// link would give it away.
export function adoptKey() {
  const key = location.hash.match(/^#key=(\w+)$/)?.[1];
  if (!key) return;
  localStorage.setItem('key', key);
  history.replaceState(null, '', '#/');
}

// Refusal is an answer that says no, as opposed to no answer.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(path, options) {
  const response = await fetch(`api/${path}`, { ...options, headers: { Authorization: `Bearer ${localStorage.getItem('key')}` } });
  const body = await response.json().catch((error) => {
    if (response.ok) throw error;
    return { error: response.statusText };
  });
  if (!response.ok) throw new Refusal(response.status, body.error);
  return body;
}

export const get = (path, signal) => request(path, { signal });

export const post = (path, body) => request(path, { method: 'POST', body: JSON.stringify(body ?? {}) });
