const assert = require('node:assert/strict');
const { scenario, api, sees } = require('../support.js');

const focused = page => page.evaluate(() => {
  const at = document.activeElement, { outlineStyle } = getComputedStyle(at), { top, bottom } = at.getBoundingClientRect();
  return { name: (at.labels?.[0] ?? at).innerText.split('\n')[0], seen: outlineStyle !== 'none' && top >= 0 && bottom <= innerHeight };
});

async function tabTo(page, name) {
  for (let presses = 0; presses < 40; presses++) {
    await page.keyboard.press('Tab');
    const at = await focused(page);
    if (at.name === name) return assert.ok(at.seen, `the focus on ${name} cannot be seen`);
  }
  assert.fail(`Tab does not reach ${name}`);
}

const leave = page => Promise.all([page.waitForEvent('load'), page.keyboard.press('Enter')]);

scenario('the keyboard is enough', { refusals: [404] }, async page => {
  await page.goto('/');
  await tabTo(page, 'Topics');
  await leave(page);
  await page.keyboard.press('Tab');
  assert.deepEqual(await focused(page), { name: 'Skip to content', seen: true });
  await page.keyboard.press('Enter');
  await page.keyboard.press('Tab');
  assert.equal((await focused(page)).name, 'New topic');
  await leave(page);
  await tabTo(page, 'Name');
  await page.keyboard.type('typed');
  await leave(page);
  await tabTo(page, 'Settings');
  await leave(page);

  await tabTo(page, 'Delete this topic');
  for (const refusal of ['Escape', 'Enter']) {
    await page.keyboard.press('Enter');
    await sees(page, 'typed', 'dialog[open]');
    assert.equal((await focused(page)).name, 'Go back');
    await page.keyboard.press(refusal);
    await page.locator('[aria-busy]').waitFor({ state: 'detached' });
    assert.equal((await focused(page)).name, 'Delete this topic');
    await api('GET /topics/typed');
  }
  await page.keyboard.press('Enter');
  await page.keyboard.press('Tab');
  await leave(page);
  await sees(page, 'typed has been deleted', '#done');
  await tabTo(page, '中文');
  await leave(page);
  await sees(page, '主题', 'h1');
});
