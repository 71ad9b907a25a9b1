const assert = require('node:assert/strict');
const { scenario, api, eventually, sees, press, follow, everyPage } = require('../support.js');

for (const [locale, language, script, colorScheme, width] of [['en-GB', 'en', /^[\w -]+$/, 'light', 1280], ['zh-CN', 'zh-Hans', /\p{Script=Han}/u, 'dark', 390]]) {
  scenario(`every page, in ${locale} and ${width} pixels`, { locale, colorScheme, viewport: { width, height: 800 } }, async page => {
    for (const [name, address] of await everyPage()) {
      assert.equal((await page.goto(address)).status(), 200, name);
      const found = await page.evaluate(() => ({
        language: document.documentElement.lang,
        section: document.querySelector('.side [aria-current]').textContent,
        headings: document.querySelectorAll('h1').length,
        unlabelled: [...document.querySelectorAll('input, select, textarea')].filter(field => !field.labels.length && !field.ariaLabel).map(field => field.outerHTML),
        overflows: document.documentElement.scrollWidth > innerWidth,
        dark: Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]) < 128,
      }));
      assert.match(found.section, script, name);
      assert.deepEqual({ name, ...found }, { name, language, section: found.section, headings: 1, unlabelled: [], overflows: false, dark: colorScheme === 'dark' });
    }
  });
}

scenario('the switch outranks the browser, and keeps the page', { locale: 'zh-CN' }, async page => {
  await page.goto('/groups/analytics');
  await sees(page, '没有成员在线');
  await press(page, 'English');
  await sees(page, 'No member is connected');
  await page.goto('/trace?key=order-1002');
  await sees(page, 'Became a dead letter');
  await press(page, '中文');
  await sees(page, '成为死信');
});

scenario('the overview is live, and says when it is not', { refusals: ['ERR_INTERNET_DISCONNECTED'] }, async page => {
  await api('PUT /groups/latecomer');
  await page.clock.install();
  await page.goto('/');
  assert.equal(await page.locator('#nodes tbody tr').count(), 9);
  assert.equal(await page.locator('#nodes .badge', { hasText: 'Leader' }).count(), 3);
  await sees(page, /\d [KMG]iB/, '[data-chart=disk] b');
  const lag = async () => Number(await page.locator('[data-chart=lag] b').innerText()), before = await lag();
  const soon = check => eventually(async () => { await page.clock.fastForward(2000); await check(); });
  await api('POST /groups/latecomer/reset', { topic: 'orders', to: 'first' });
  await soon(async () => assert.match(await page.locator('#laggards').innerText(), /latecomer\s+orders\s+40/));
  assert.ok(await lag() > before);
  assert.match(await page.locator('[data-chart=lag] polyline').getAttribute('points'), /^[\d.]+,[\d.]+( [\d.]+,[\d.]+)+$/);

  await page.context().setOffline(true);
  await soon(async () => assert.match(await page.locator('#failure').innerText(), /does not answer/));
  await page.context().setOffline(false);
  await soon(async () => assert.equal(await page.locator('#failure').innerText(), ''));
});

scenario('topics are paged and searched', { refusals: [404] }, async page => {
  const names = () => page.locator('td.name').allInnerTexts();
  await page.goto('/topics');
  await page.getByLabel('Name contains').fill('TENANT');
  await follow(page, 'Search', 'button');
  assert.equal((await names()).length, 50);
  await follow(page, 'Next page');
  assert.deepEqual(await names(), Array.from({ length: 10 }, (_, i) => `tenant-5${i}`));
  await follow(page, 'tenant-59');
  await sees(page, 'No group has read this topic yet');
  await page.goto('/topics/tenant-60');
  await sees(page, 'may be misspelt');
});

scenario('an offline group shows its lag in each queue', {}, async page => {
  await page.goto('/groups?q=analytics');
  await sees(page, /Offline.*40/s, 'tr');
  await follow(page, 'analytics');
  const lags = await page.locator('#queues td:nth-child(6)').allInnerTexts();
  assert.deepEqual([lags.length, lags.reduce((sum, lag) => sum + Number(lag), 0)], [6, 40]);
  await sees(page, /\d+ (s|min)/, '#queues td:nth-child(7)');
});
