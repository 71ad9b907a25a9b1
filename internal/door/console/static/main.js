// What every page has. A page's own script is fetched only there.
import { enableForms } from './forms.js';
import { find, localTime } from './page.js';

for (const time of document.querySelectorAll('time')) localTime(time);
enableForms();

const languageSwitch = find('[data-language]');
languageSwitch.addEventListener('click', () => {
  document.cookie = `apogee-language=${languageSwitch.dataset.language}; path=/; max-age=31536000; samesite=lax`;
  location.reload();
});

for (const [id, script] of [['charts', './overview.js'], ['tail', './tail.js'], ['redrive', './redrive.js']]) {
  const root = document.getElementById(id);
  if (root) import(script).then(module => module.start(root));
}
