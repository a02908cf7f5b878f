// Builds elements and updates them in place. Strings only ever become text
// nodes and attribute values, so nothing that a cluster reports can be markup.

// h makes an element. The tag may carry classes: 'span.badge.good'. Handlers
// and `model` are set as properties, all else as attributes.
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split('.');
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(' ');
  element.properties = {};
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith('on') || key === 'model') element[key] = element.properties[key] = value;
    else if (key === 'grow') element.style.flexGrow = value;
    else if (value !== false && value != null) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== '');

// render makes parent's children like the given ones. It keeps the nodes that it
// can, and with them the focus, the selection and what is being typed. A node
// with a data-key is never reused for another key.
export function render(parent, children) {
  const spare = [...parent.childNodes];
  const wanted = present([children]).map((fresh) => {
    const at = spare.findIndex((old) => identity(old) === identity(fresh));
    return at < 0 ? fresh : update(spare.splice(at, 1)[0], fresh);
  });
  for (const old of spare) old.remove();
  wanted.forEach((node, i) => {
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
}

const identity = (node) => `${node.nodeName} ${node.classList?.[0] ?? ''} ${node.dataset?.key ?? ''}`;

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === 'style') old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of Object.keys({ ...old.properties, ...fresh.properties })) old[name] = fresh.properties[name] ?? null;
  old.properties = fresh.properties;
  if (old.localName === 'input' && old !== document.activeElement) old.value = fresh.value;
  if (!('model' in fresh.properties)) render(old, [...fresh.childNodes]);
  return old;
}
