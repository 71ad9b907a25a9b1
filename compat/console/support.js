const assert = require('node:assert/strict');
const path = require('node:path');
const { it } = require('node:test');
const { setTimeout: sleep } = require('node:timers/promises');
const { chromium } = require('playwright-core');

const { SITE: site, MARKUP: markup, ARTIFACTS: artifacts } = process.env;
const patience = 30_000;

const browser = chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: [
    '--disable-gpu', '--disable-quic', '--no-first-run', '--disable-background-networking', '--disable-component-update', '--disable-sync',
    '--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
  ],
});

/**
 * Runs a test in a fresh profile. It fails on any script error, policy violation, native dialog,
 * request to another origin, or failed request whose status is not among options.refusals.
 */
function scenario(name, { refusals = [], watched = true, ...options }, run) {
  it(name, async () => {
    const context = await (await browser).newContext({ baseURL: site, locale: 'en-GB', timezoneId: 'Asia/Shanghai', ...options });
    context.setDefaultTimeout(patience);
    const page = await context.newPage(), faults = [];
    page.on('pageerror', error => faults.push(error.stack));
    page.on('dialog', dialog => { faults.push(`a dialog: ${dialog.message()}`); dialog.dismiss(); });
    page.on('request', request => request.url().startsWith(`${site}/`) || faults.push(`a request for ${request.url()}`));
    page.on('console', message => {
      const expected = message.text().startsWith('Failed to load resource') && refusals.some(status => message.text().includes(status));
      if (['error', 'warning'].includes(message.type()) && !expected) faults.push(`${message.text()} at ${message.location().url}`);
    });
    try {
      await run(page);
      if (watched) assert.deepEqual(faults, []);
    } catch (error) {
      await page.screenshot({ path: path.join(artifacts, `failed-${name.replace(/\W+/g, '-')}.png`), fullPage: true });
      console.log(`${page.url()} says:\n${await page.locator('body').innerText()}\n${faults.join('\n')}`);
      throw error;
    } finally {
      await context.close();
    }
  });
}

/** Takes a request such as "GET /topics", and goes around the browser. */
async function api(request, body) {
  const [method, rest] = request.split(' ');
  const response = await fetch(`${site}/api/v1${rest}`, { method, body: typeof body === 'object' ? JSON.stringify(body) : body, headers: { 'Content-Type': 'application/json' } });
  const text = await response.text();
  assert.ok(response.ok, `${request}: ${response.status} ${text}`);
  return text && JSON.parse(text);
}

/** Waits until a check no longer throws. */
async function eventually(check) {
  for (const deadline = Date.now() + patience; ; await sleep(100)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Waits for an element that has a text. */
const sees = (page, text, selector = 'main') => page.locator(selector, { hasText: text }).first().waitFor();

/** Opens a page again and again, until it has a text. */
const comesToShow = (page, address, text, selector = 'main') => eventually(async () => {
  await page.goto(address);
  assert.ok(await page.locator(selector, { hasText: text }).count(), `${address} does not show ${text}`);
});

const press = (within, name) => within.getByRole('button', { name, exact: true }).click();

/** Clicks a link or a button, and waits for the next page and its scripts. */
const follow = (page, name, role = 'link') => Promise.all([page.waitForEvent('load'), page.locator('main').getByRole(role, { name, exact: true }).first().click()]);

/** Answers the dialog, which must have a text. */
async function answer(page, question, button) {
  await sees(page, question, 'dialog[open]');
  await press(page.locator('dialog'), button);
}

/** The address of every page, by a name. */
async function everyPage() {
  const [{ broker, logOffset }] = (await api('GET /topics/orders/messages?key=order-1002')).messages;
  return Object.entries({
    overview: '/', topics: '/topics', 'new-topic': '/new-topic', topic: '/topics/orders', messages: '/topics/orders/messages', tail: '/topics/orders/tail',
    'topic-settings': '/topics/orders/settings', groups: '/groups', 'new-group': '/new-group', group: '/groups/shipping', letters: '/groups/billing/dead-letters',
    reset: '/groups/analytics/reset?topic=orders&to=last', 'group-settings': '/groups/billing/settings', 'all-letters': '/dead-letters', trace: '/trace?key=order-1002',
    message: `/messages/${broker}/${logOffset}`, timers: '/timers', transactions: '/transactions', send: '/send',
  });
}

const closeBrowser = async () => (await browser).close();

module.exports = { site, markup, artifacts, scenario, api, eventually, sees, comesToShow, press, follow, answer, everyPage, closeBrowser };
