// Runs a redrive, and shows each letter's result as it comes. Leaving the page stops it.
import { call, lines } from './api.js';
import { confirmed } from './forms.js';
import { element, fill, find, messageLink, showFailure } from './page.js';

/** @typedef {{broker: string, logOffset: number, id?: string, topic?: string, outcome: string, error?: string}} Result */

// So many failures are listed, and so many others. The rest are only counted.
const maxRows = 1000;

/** @param {HTMLFormElement} form */
export function start(form) {
  const input = (/** @type {string} */ selector) => /** @type {HTMLInputElement} */ (find(selector, form));
  const boxes = [.../** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll('[name=letter]'))];
  const every = input('#every'), selected = () => boxes.filter(box => box.checked);
  form.addEventListener('change', event => {
    if (event.target === every) for (const box of boxes) box.checked = every.checked;
    every.checked = selected().length === boxes.length;
    input('[value=selected]').disabled = !selected().length;
  });
  form.addEventListener('submit', async event => {
    event.preventDefault();
    const button = /** @type {HTMLButtonElement} */ (event.submitter);
    if (form.dataset.busy || !await confirmed(button.dataset.confirm ?? '', button)) return;
    const which = button.value === 'all' ? JSON.parse(form.dataset.criteria ?? '') : { letters: selected().map(box => JSON.parse(box.value)) };
    if (which.letters?.length === 0) return; // which the API would take for all
    form.dataset.busy = 'true';
    await run(form, { ...which, rate: input('[name=rate]').valueAsNumber, again: input('[name=again]').checked });
    delete form.dataset.busy;
  });
}

/**
 * @param {HTMLFormElement} form
 * @param {object} redrive as the API takes it
 */
async function run(form, redrive) {
  const progress = find('#progress'), status = find('[role=status]', progress), rows = find('tbody', progress), stop = find('[data-part=stop]', progress);
  const badges = /** @type {HTMLTemplateElement} */ (find('template', progress)).content;
  /** @type {Record<string, number>} */
  const counts = { redriven: 0, 'already-redriven': 0, failed: 0 };
  const tally = () => { find('[data-part=tally]', progress).textContent = fill(form.dataset.tally, ...Object.values(counts)); };
  const stopping = new AbortController();
  stop.onclick = () => stopping.abort();
  progress.hidden = stop.hidden = false;
  status.textContent = form.dataset.running ?? '';
  rows.replaceChildren();
  tally();
  showFailure();
  progress.focus();
  let finished = false;
  try {
    for await (const line of lines(await call('POST', form.dataset.path ?? '', redrive, stopping.signal))) {
      if (line.error) throw new Error(line.error);
      if (finished = line.done) continue;
      /** @type {Result} */
      const result = line.letter;
      const failed = result.outcome === 'failed', badge = find(`[data-outcome="${result.outcome}"]`, badges);
      if (++counts[result.outcome] <= maxRows) {
        rows[failed ? 'prepend' : 'append'](element('tr', '',
          element('td', '', messageLink(result)), element('td', 'name', result.topic ?? ''), element('td', 'text', badge.cloneNode(true), ` ${result.error ?? ''}`)));
      }
      const ref = JSON.stringify({ broker: result.broker, logOffset: result.logOffset });
      if (result.outcome === 'redriven') form.querySelector(`[value="${CSS.escape(ref)}"]`)?.closest('tr')?.lastElementChild?.replaceChildren(badge.cloneNode(true));
      tally();
    }
  } catch (error) {
    if (!stopping.signal.aborted) showFailure(error);
  }
  status.textContent = (finished ? form.dataset.finished : form.dataset.stopped) ?? '';
  if (document.activeElement === stop) progress.focus();
  stop.hidden = true;
}
