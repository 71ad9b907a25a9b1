// Shows a topic's messages as they arrive.
import { call } from './api.js';
import { bytes, element, fill, find, keepLive, localTime, messageLink } from './page.js';

/**
 * @typedef {object} Message
 * @property {string} broker
 * @property {number} logOffset
 * @property {string} id
 * @property {number} queue
 * @property {number} offset
 * @property {string} storedAt
 * @property {number} size
 * @property {string} [tag]
 * @property {string[]} [keys]
 * @property {string} [body]
 * @property {string} [bodyBase64]
 */

const pause = 500, maxRows = 200;

/** @param {HTMLElement} root */
export function start(root) {
  const rows = find('tbody', root), given = new URLSearchParams(location.search);
  const query = new URLSearchParams({ start: 'end', limit: String(maxRows) });
  for (const name of ['tags', 'sql', 'containing']) query.set(name, given.get(name) ?? '');
  keepLive(pause, async () => {
    /** @type {{messages: Message[], cursor: string, more: boolean, unreachable?: {broker: string}[]}} */
    const page = await (await call('GET', `${root.dataset.path}?${query}`)).json();
    const flooded = page.more && page.messages.length >= maxRows / 4;
    query.set('cursor', flooded ? '' : page.cursor); // without one, it goes to the end again
    if (flooded) find('[data-part=skipped]', root).hidden = false;
    for (const message of page.messages) rows.prepend(row(message, root.dataset.binary));
    while (rows.children.length > maxRows) rows.lastElementChild?.remove();
    find('.table', root).hidden = !rows.children.length;
    find('.empty', root).hidden = rows.children.length > 0;
    find('[data-part=lacking]', root).textContent = page.unreachable ? fill(root.dataset.lacking, page.unreachable.map(a => a.broker).join(', ')) : '';
  });
}

/**
 * @param {Message} m
 * @param {string} [binary] the phrase for a body that is not text
 */
function row(m, binary) {
  const labels = element('div', 'labels', messageLink(m));
  if (m.tag) labels.append(element('span', 'badge info', m.tag.slice(0, 60)));
  for (const key of m.keys?.slice(0, 5) ?? []) labels.append(element('span', 'badge', key.slice(0, 60)));
  return element('tr', '',
    element('td', '', localTime(Object.assign(document.createElement('time'), { dateTime: m.storedAt }))),
    element('td', 'message', labels, m.bodyBase64 ? element('span', 'dim', fill(binary, bytes(m.size))) : element('code', 'preview', m.body ?? '')),
    element('td', '', `${m.broker} / ${m.queue}`),
    element('td', 'n', m.offset.toLocaleString('en')));
}
