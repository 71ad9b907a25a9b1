const assert = require('node:assert/strict');
const path = require('node:path');
const { site, artifacts, scenario, eventually, sees, press, follow, answer } = require('../support.js');

const admin = ['admin', 'the-admin-password'], viewer = ['viewer', ' 只读 password'];
const picture = (page, name) => page.screenshot({ path: path.join(artifacts, `${name}.png`), fullPage: true });

async function offer(page, [name, password]) {
  await page.locator('#user').fill(name);
  await page.locator('#password').fill(password);
  await page.locator('#login button').click();
}

async function logIn(page, address, user) {
  await page.goto(address, { waitUntil: 'networkidle' });
  await Promise.all([page.waitForEvent('load'), offer(page, user)]);
}

scenario('an administrator logs in and manages users', { refusals: [401, 404] }, async page => {
  await page.goto('/users', { waitUntil: 'networkidle' });
  await offer(page, ['admin', 'not the password']);
  await sees(page, 'password is wrong');
  await picture(page, 'login');
  await logIn(page, '/users', admin);
  for (const [name, password] of [viewer, ['idle', 'idle-password'], ['shop', 'shop-password']]) {
    await page.goto('/users');
    await page.locator('[name=name]').fill(name);
    await page.locator('[name=password]').fill(password);
    await page.getByLabel('May see everything').setChecked(name === 'viewer');
    await follow(page, 'Create', 'button');
  }
  await page.locator('[name=resource]').fill('Topic:orders');
  await page.locator('[name=actions]').fill('sub, pub');
  await follow(page, 'Set', 'button');
  await sees(page, 'Pub Sub', 'td');
  await page.getByLabel('Disabled').check();
  await follow(page, 'Save', 'button');
  await picture(page, 'user');
  await press(page.locator('tbody'), 'Remove');
  await answer(page, 'Topic:orders', 'Remove');
  await sees(page, 'no entries');
  await page.goto('/users');
  await sees(page, 'shop Disabled', 'td');
  await picture(page, 'users');
  await follow(page, 'shop');
  await press(page, 'Delete this user');
  await answer(page, 'shop', 'Delete this user');
  await sees(page, 'shop has been deleted');
  await page.goto('/new-topic');
  await page.locator('[name=name]').fill('orders');
  await follow(page, 'Create', 'button');
  await press(page, 'Log out');
  await page.waitForURL('**/login');
  await page.goto('/topics');
  await page.waitForURL('**/login?next=%2Ftopics');
});

scenario('a read-only user is offered no change', { refusals: [401, 403] }, async page => {
  await logIn(page, '/login?next=//example.test', viewer);
  assert.equal(page.url(), `${site}/`);
  await sees(page, 'viewer', '.visitor');
  for (const address of ['/topics', '/topics/orders', '/topics/orders/settings', '/groups', '/send']) {
    await page.goto(address);
    assert.equal(await page.locator('[data-call] :enabled:visible, a:is([href^="/new-"], [href^="/send"], [href="/users"]):visible').count(), 0, address);
  }
  for (const address of ['/users', '/users/idle']) assert.equal((await page.goto(address)).status(), 403);
  await page.goto('/');
  await page.context().clearCookies();
  await page.waitForURL('**/login?next=%2F');
});

scenario('the login says why it fails, in Chinese too', { refusals: [401, 403, 429], locale: 'zh-CN' }, async page => {
  await page.goto('/login', { waitUntil: 'networkidle' });
  await offer(page, ['idle', 'idle-password']);
  await sees(page, '请联系管理员');
  await eventually(async () => {
    await offer(page, ['idle', 'not the password']);
    assert.match(await page.locator('#login').innerText(), /次数过多/);
  });
  await picture(page, 'login-zh');
});
