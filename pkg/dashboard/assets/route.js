// The address holds all of a page's state, as #/path?query.

export function current() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { parts: path.split('/').filter(Boolean), path, query: new URLSearchParams(query) };
}

export const pathOf = (...parts) => parts.map(encodeURIComponent).join('/');

export const linkTo = (...parts) => `#/${pathOf(...parts)}`;

// withQuery links to the current page with changed parameters, from its first rows.
export function withQuery(changes) {
  const { path, query } = current();
  for (const [name, value] of Object.entries({ page: '', ...changes })) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `#/${path}${query.size ? '?' : ''}${query}`;
}

// refine changes parameters without adding to the browser's history.
export function refine(changes) {
  history.replaceState(null, '', withQuery(changes));
  dispatchEvent(new Event('hashchange'));
}

export const parameter = (name) => current().query.get(name) ?? '';
