// Exchanges a password for the session's cookie. The fields have no names, so the form itself sends nothing.
import { call } from './api.js';
import { showError } from './forms.js';
import { find } from './page.js';

/** @param {HTMLFormElement} form */
export function start(form) {
  form.addEventListener('submit', event => {
    event.preventDefault();
    logIn(form).then(() => location.replace(form.dataset.next ?? '/'), error => showError(form, error));
  });
}

/** @param {HTMLFormElement} form */
async function logIn(form) {
  const value = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (find(id)).value;
  const pair = new TextEncoder().encode(`${value('#user').trim()}:${value('#password')}`);
  const offline = () => { throw new Error(document.body.dataset.offline); };
  const answer = await fetch('/api/v1/session', { method: 'POST', headers: { Authorization: `Basic ${btoa(String.fromCharCode(...pair))}` } }).catch(offline);
  if (!answer.ok) throw new Error({ 401: form.dataset.wrong, 429: form.dataset.throttled }[answer.status] ?? (await answer.json()).detail);
  // Such a user would get no page, and so no way out.
  if ((await fetch('/new-group').catch(offline)).status === 403) {
    await call('DELETE', '/session');
    throw new Error(form.dataset.forbidden);
  }
}
