// Keeps the overview up to date. The broker keeps no history, so the charts' is this tab's own.
import { call, request } from './api.js';
import { draw } from './chart.js';
import { bytes, fill, find, keepLive } from './page.js';

/**
 * @typedef {object} Summary
 * @property {string} broker
 * @property {string} leadingSince
 * @property {number} messagesIn
 * @property {number} messagesOut
 * @property {number} rateIn
 * @property {number} rateOut
 * @property {number} lag
 * @property {number} diskUsedBytes
 *
 * @typedef {{at: number, rate: number[], lag: number[], disk: number[]}} Sample
 */

const pause = 2000, kept = 600_000, historyKey = 'apogee-charts';
const compact = new Intl.NumberFormat('en', { notation: 'compact' }).format;

/** @param {HTMLElement} root */
export function start(root) {
  /** @type {Sample[]} */
  let samples = JSON.parse(sessionStorage.getItem(historyKey) ?? '[]');
  /** @type {{at: number, brokers: Summary[]}} */
  let before = { at: 0, brokers: [] };
  let rounds = 0;
  addEventListener('resize', () => show(root, samples));
  keepLive(pause, async () => {
    const now = { brokers: (await (await call('GET', '/overview')).json()).brokers, at: Date.now() };
    samples = [...samples.filter(s => s.at > now.at - kept), sample(before, now)];
    before = now;
    sessionStorage.setItem(historyKey, JSON.stringify(samples));
    show(root, samples);
    if (++rounds % 2 === 0) await refreshTables();
  });
}

/**
 * @param {{at: number, brokers: Summary[]}} before
 * @param {{at: number, brokers: Summary[]}} now
 * @returns {Sample}
 */
function sample(before, now) {
  const sum = (/** @type {(b: Summary) => number} */ of) => now.brokers.reduce((total, b) => total + of(b), 0);
  // Counts begin again with each leader. Without two of them, there is the last minute's average.
  const rate = (/** @type {'In'|'Out'} */ way) => sum(b => {
    const earlier = before.brokers.find(e => e.broker === b.broker && e.leadingSince === b.leadingSince);
    return earlier ? Math.max(b[`messages${way}`] - earlier[`messages${way}`], 0) * 1000 / (now.at - before.at) : b[`rate${way}`];
  });
  return { at: now.at, rate: [rate('In'), rate('Out')], lag: [sum(b => b.lag)], disk: [sum(b => b.diskUsedBytes)] };
}

/**
 * @param {HTMLElement} root
 * @param {Sample[]} samples
 */
function show(root, samples) {
  if (!samples.length) return;
  const last = samples[samples.length - 1], words = root.dataset;
  const seconds = Math.max(Math.round((last.at - samples[0].at) / 1000), 30);
  const from = fill(words.ago, seconds < 120 ? `${seconds} ${words.second}` : `${Math.round(seconds / 60)} ${words.minute}`);
  for (const name of /** @type {const} */ (['rate', 'lag', 'disk'])) {
    const figure = find(`[data-chart=${name}]`, root), disk = name === 'disk';
    figure.querySelectorAll('b').forEach((figureNow, i) => {
      const value = last[name][i];
      figureNow.textContent = disk ? bytes(value) : value.toLocaleString('en', { maximumFractionDigits: value < 10 ? 1 : 0 });
    });
    const axes = { span: Math.max(last.at - samples[0].at, 30_000), from, until: words.now ?? '', base: disk ? 1024 : 1000, label: disk ? bytes : compact };
    draw(find('svg', figure), samples.map(s => ({ at: s.at, values: s[name] })), axes);
  }
}

/** Takes the live parts from the page as the server would render it now. */
async function refreshTables() {
  const fresh = new DOMParser().parseFromString(await (await request('/')).text(), 'text/html');
  for (const part of document.querySelectorAll('[data-live]')) {
    const next = fresh.getElementById(part.id);
    const inUse = part.contains(document.activeElement) || !getSelection()?.isCollapsed && getSelection()?.containsNode(part, true);
    if (next && !inUse && !next.isEqualNode(part)) part.replaceWith(next);
  }
}
