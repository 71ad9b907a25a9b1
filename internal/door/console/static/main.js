// What every page has. A page's own script is fetched only there.
import { call } from './api.js';
import { enableForms } from './forms.js';
import { find, localTime, showFailure } from './page.js';

for (const time of document.querySelectorAll('time')) localTime(time);
find('#zone').textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
enableForms();

// A time may be typed as pages show it. The server does not know the zone.
for (const field of /** @type {NodeListOf<HTMLInputElement>} */ (document.querySelectorAll('input[data-time]'))) {
  field.form?.addEventListener('formdata', ({ formData }) => {
    const text = field.value.trim(), at = new Date(text.replace(' ', 'T'));
    if (/^\d{4}-\d\d-\d\d \d\d:[\d:.]+$/.test(text) && at.getTime()) formData.set(field.name, at.toISOString());
  });
}

const languageSwitch = find('[data-language]');
languageSwitch.addEventListener('click', () => {
  document.cookie = `apogee-language=${languageSwitch.dataset.language}; path=/; max-age=31536000; samesite=lax`;
  location.reload();
});

document.getElementById('logout')?.addEventListener('click', () => call('DELETE', '/session').then(() => location.assign('/login'), showFailure));

for (const [id, script] of [['login', './login.js'], ['charts', './overview.js'], ['tail', './tail.js'], ['redrive', './redrive.js']]) {
  const root = document.getElementById(id);
  if (root) import(script).then(module => module.start(root));
}
