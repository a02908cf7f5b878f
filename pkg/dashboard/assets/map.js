// <cluster-map> draws a tile for each cluster. It is a canvas, because ten
// thousand elements would take too long to lay out with each change.
import { h } from './dom.js';
import { linkTo } from './route.js';
import { toneOf, words } from './widgets.js';

// Tiles shrink so that the whole fleet takes about this many square pixels.
const area = 190_000;
const smallestPitch = 5;
const largestPitch = 44;
// Marks tell the tones apart without colour, on tiles that have the room.
const marks = { bad: '×', warn: '!', busy: '…', idle: '–' };

customElements.define('cluster-map', class extends HTMLElement {
  #canvas = h('canvas');
  #cursor = h('div.cursor', { hidden: true });
  #tip = h('div.tip', { hidden: true, role: 'status' });
  #resizes = new ResizeObserver(() => requestAnimationFrame(this.#draw));
  #model;
  #pitch = 1;
  #columns = 1;
  // The cursor is on a name, so that it stays with its cluster as others come and go.
  #pointedAt;

  set model(model) {
    this.#model = model;
    this.#draw();
  }

  connectedCallback() {
    this.replaceChildren(this.#canvas, this.#cursor, this.#tip);
    this.#canvas.onpointermove = (event) => this.#point(this.#indexAt(event));
    this.#canvas.onpointerleave = this.onblur = () => this.#point(-1);
    this.#canvas.onclick = (event) => this.#open(this.#indexAt(event));
    this.onfocus = () => this.#point(Math.max(0, this.#index));
    this.onkeydown = (event) => this.#press(event);
    this.#resizes.observe(this);
    addEventListener('themechange', this.#draw);
    // The observer comes a frame later, which would shift the page and lose a click.
    this.#draw();
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    removeEventListener('themechange', this.#draw);
  }

  get #index() { return this.#model.names.indexOf(this.#pointedAt); }

  get #size() { return this.#pitch - Math.max(1, Math.round(this.#pitch / 9)); }

  #corner(i) { return [(i % this.#columns) * this.#pitch, Math.floor(i / this.#columns) * this.#pitch]; }

  #draw = () => {
    const width = this.clientWidth;
    if (!width) return;
    const { states, fleetSize } = this.#model;
    this.#pitch = Math.min(largestPitch, Math.max(smallestPitch, Math.floor(Math.sqrt(area / fleetSize))));
    this.#columns = Math.max(1, Math.floor(width / this.#pitch));
    const height = Math.ceil(states.length / this.#columns) * this.#pitch;
    const size = this.#size;
    Object.assign(this.#canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    this.#canvas.style.height = `${height}px`;

    const style = getComputedStyle(this);
    const pen = this.#canvas.getContext('2d');
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: `700 ${size / 2}px ${style.fontFamily}`, textAlign: 'center', textBaseline: 'middle' });
    for (const [tone, indexes] of Map.groupBy(states.keys(), (i) => toneOf(states[i]))) {
      const corners = indexes.map((i) => this.#corner(i));
      pen.fillStyle = style.getPropertyValue(`--${tone}`);
      if (size < 12) {
        for (const [x, y] of corners) pen.fillRect(x, y, size, size);
        continue;
      }
      pen.beginPath();
      for (const [x, y] of corners) pen.roundRect(x, y, size, size, size / 6);
      pen.fill();
      pen.fillStyle = style.getPropertyValue('--card');
      for (const [x, y] of corners) pen.fillText(marks[tone] ?? '', x + size / 2, y + size * 0.53);
    }
    this.#point(this.#index);
  };

  #indexAt({ offsetX, offsetY }) {
    const column = Math.floor(offsetX / this.#pitch);
    return column < this.#columns ? Math.floor(offsetY / this.#pitch) * this.#columns + column : -1;
  }

  #point(i) {
    this.#pointedAt = this.#model.names[i];
    this.#cursor.hidden = this.#tip.hidden = !this.#pointedAt;
    if (!this.#pointedAt) return;
    const [x, y] = this.#corner(i);
    const label = `${this.#pointedAt}: ${words(this.#model.states[i])}`;
    if (this.#tip.textContent !== label) this.#tip.textContent = label;
    Object.assign(this.#cursor.style, { left: `${x}px`, top: `${y}px`, width: `${this.#size}px`, height: `${this.#size}px` });
    const margin = this.#tip.offsetWidth / 2 - 12;
    Object.assign(this.#tip.style, { left: `${Math.max(margin, Math.min(x + this.#size / 2, this.clientWidth - margin))}px`, top: `${y}px` });
  }

  #open(i) {
    if (this.#model.names[i]) location.hash = linkTo('clusters', this.#model.names[i]);
  }

  #press(event) {
    if (event.key === 'Enter') return this.#open(this.#index);
    const last = this.#model.names.length - 1;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.#columns, ArrowDown: this.#columns, Home: -last, End: last }[event.key];
    if (step === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#point(Math.min(last, Math.max(0, this.#index + step)));
  }
});
