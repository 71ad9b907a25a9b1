// Helpers for the page itself. Scripts have no words of their own: those come in data attributes,
// translated. Text is only ever added as text.

/**
 * @template {Element} [E=HTMLElement]
 * @param {string} selector of something that the page's template always has
 * @param {ParentNode} within
 * @returns {E}
 */
export function find(selector, within = document) {
  return /** @type {E} */ (within.querySelector(selector));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node|string)} children
 */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/**
 * Fills in each %s of a phrase.
 * @param {string|undefined} phrase
 * @param {...(string|number)} values
 */
export function fill(phrase = '', ...values) {
  return phrase.replace(/%s/g, () => values.shift()?.toLocaleString('en') ?? '');
}

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 5);
  return `${+(n / 1024 ** power).toFixed(1)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'][power]}`;
}

/**
 * Shows a time in the browser's zone, and in a story to the millisecond.
 * @param {HTMLTimeElement} time
 */
export function localTime(time) {
  const at = new Date(time.dateTime);
  time.textContent = new Date(at.getTime() - at.getTimezoneOffset() * 60_000).toISOString().slice(0, time.closest('.timeline') ? 23 : 19).replace('T', ' ');
  time.title = time.dateTime;
  return time;
}

/** @param {{broker: string, logOffset: number, id?: string}} message */
export function messageLink({ broker, logOffset, id }) {
  const link = element('a', 'id', id?.slice(0, 64) || `${broker}/${logOffset}`);
  link.setAttribute('href', `/messages/${encodeURIComponent(broker)}/${logOffset}`);
  return link;
}

/** @param {unknown} [error] nothing, to take the last one away */
export function showFailure(error) {
  const text = error instanceof Error ? error.message : '', note = find('#failure');
  if (note.textContent !== text) note.textContent = text; // or a screen reader would repeat it
}

/**
 * Repeats a step while the page is in view and its "live" box is ticked, and shows any failure.
 * @param {number} pause in milliseconds
 * @param {() => Promise<void>} step
 */
export async function keepLive(pause, step) {
  const live = /** @type {HTMLInputElement} */ (find('#live'));
  for (;;) {
    if (live.checked && !document.hidden) await step().then(() => showFailure(), showFailure);
    await new Promise(resolve => setTimeout(resolve, pause));
  }
}
