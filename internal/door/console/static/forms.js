// Sends a form to the API, as its attributes say:
//
//   data-call     the method and the path, in which {name} is a field's value
//   data-json     what the body has besides the fields
//   data-item     the name of a list, whose one item the fields make up
//   data-confirm  a question to ask first; on a field, only if it changes something that exists
//   data-taken    what to say, in place of the call, if the path names something that exists
//   data-then     the page to go to, in which {name} is a field's value or the answer's; or else this one
//   data-done     what to say there
//
// A field goes in the JSON body if it is required for something new or has been changed, so that one
// operator does not undo another's change. With data-in it goes in the path or the query, or is
// the raw body. data-split makes a list of it, and data-json is the value of a ticked box.
import { call, Refusal } from './api.js';
import { element, find } from './page.js';

/** @typedef {HTMLInputElement|HTMLTextAreaElement|HTMLSelectElement} Field */

const doneKey = 'apogee-done';

export function enableForms() {
  find('#done').textContent = sessionStorage.getItem(doneKey);
  sessionStorage.removeItem(doneKey);
  for (const form of document.forms) {
    if (!form.dataset.call) continue;
    if (document.body.matches('.read-only')) for (const field of fieldsOf(form)) field.disabled = true;
    form.addEventListener('submit', event => {
      event.preventDefault();
      if (form.ariaBusy) return;
      form.ariaBusy = 'true';
      submit(form).catch(error => showError(form, error)).finally(() => { form.ariaBusy = null; });
    });
  }
}

/**
 * Asks in a dialog whose focus starts on the harmless answer.
 * @param {string} question
 * @param {HTMLElement} button that asked, whose words say yes
 * @returns {Promise<boolean>}
 */
export function confirmed(question, button) {
  const dialog = /** @type {HTMLDialogElement} */ (find('#confirm'));
  find('#question').textContent = question;
  find('[value=yes]', dialog).textContent = button.textContent;
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise(resolve => dialog.addEventListener('close', () => resolve(dialog.returnValue === 'yes'), { once: true }));
}

/** @param {HTMLFormElement} form */
async function submit(form) {
  const risky = form.dataset.taken ? [] : fieldsOf(form).filter(changed);
  for (const question of new Set([form, ...risky].map(asker => asker.dataset.confirm))) {
    if (question && !await confirmed(question, find('button', form))) return;
  }
  const { names, query, body } = read(form);
  /** @param {string} pattern */
  const expand = pattern => pattern.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(names[name]));
  const [method, path] = expand(form.dataset.call ?? '').split(' ');
  if (form.dataset.taken && await exists(path)) throw new Error(form.dataset.taken);
  const answer = await call(method, `${path}?${query}`, body);
  if (answer.status !== 204) names.id = (await answer.json()).id;
  sessionStorage.setItem(doneKey, form.dataset.done ?? '');
  if (form.dataset.then) location.assign(expand(form.dataset.then));
  else location.replace(location.pathname + location.search); // a reload would keep the old values and scroll
  await new Promise(resolve => addEventListener('pagehide', resolve, { once: true })); // busy until then, against a second click
}

/** @param {string} path */
function exists(path) {
  return call('GET', path).then(() => true, error => {
    if (error instanceof Refusal && error.status === 404) return false;
    throw error;
  });
}

/** @param {HTMLFormElement} form */
function fieldsOf(form) {
  return /** @type {Field[]} */ ([...form.querySelectorAll('[name]')]);
}

/** @param {HTMLFormElement} form */
function read(form) {
  /** @type {Record<string, string>} */
  const names = {};
  const query = new URLSearchParams();
  let body = form.dataset.json && JSON.parse(form.dataset.json);
  for (const field of fieldsOf(form)) {
    const { name, value, dataset } = field;
    if (dataset.in === 'raw') {
      body = value;
    } else if (dataset.in === 'path') {
      names[name] = value.trim();
    } else if (dataset.in === 'query') {
      for (const part of dataset.split ? value.split(new RegExp(dataset.split)) : [value]) {
        if (part.trim()) query.append(name, part.trim());
      }
    } else if (changed(field) || field.required && form.dataset.taken) {
      const [outer, ...inner] = name.split('.');
      body ??= {};
      body[outer] = inner.length ? { ...body[outer], [inner.join('.')]: valueOf(field) } : valueOf(field);
    }
  }
  return { names, query, body: form.dataset.item ? { [form.dataset.item]: [body] } : body };
}

/** @param {Field} field */
function changed(field) {
  if (field instanceof HTMLSelectElement) return !field.selectedOptions[0].defaultSelected;
  return field instanceof HTMLInputElement && field.type === 'checkbox' ? field.checked !== field.defaultChecked : field.value !== field.defaultValue;
}

/** @param {Field} field */
function valueOf(field) {
  if (field.dataset.json) return JSON.parse(field.dataset.json);
  if (field.dataset.split) return field.value.split(new RegExp(field.dataset.split)).filter(Boolean);
  if (field.type === 'password') return field.value;
  if (field instanceof HTMLInputElement && field.type === 'checkbox') return field.checked;
  return field.type === 'number' ? Number(field.value) : field.value.trim();
}

/**
 * Shows it by the form's button if there is room, and otherwise at the top of the page.
 * @param {HTMLFormElement} form
 * @param {Error} error
 */
export function showError(form, error) {
  let note = find('#failure');
  if (form.matches('.card')) {
    form.querySelector('.note')?.remove();
    note = Object.assign(element('p', 'note bad whole'), { role: 'alert' });
    find('.buttons', form).before(note);
  }
  find('#done').textContent = '';
  note.textContent = error.message;
  note.scrollIntoView({ block: 'nearest' });
}
