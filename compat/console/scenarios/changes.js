const assert = require('node:assert/strict');
const { scenario, api, sees, press, follow, answer } = require('../support.js');

scenario('a topic is created, changed and deleted', { refusals: [400, 404] }, async page => {
  const settings = async () => (await api('GET /topics/eu%25refunds')).settings[2];
  await page.goto('/topics');
  await follow(page, 'New topic');
  for (const [name, refusal] of [['orders', 'That name is taken'], ['a b', 'use only ASCII letters']]) {
    await page.getByLabel('Name').fill(name);
    await press(page, 'Create');
    await sees(page, refusal, 'form [role=alert]');
  }
  assert.equal((await api('GET /topics/orders')).queues, 6);
  await page.getByLabel('Name').fill('eu%refunds');
  await page.getByLabel('Message type').selectOption('NORMAL');
  await page.getByLabel('Keep messages for').fill('7d');
  await press(page, 'Create');
  await sees(page, 'Created.', '#done');
  assert.deepEqual((await settings()).attributes, { 'message.type': 'NORMAL', 'reserve.time': '7d' });

  await follow(page, 'Settings');
  await api('PATCH /topics/eu%25refunds', { ordered: true }); // by somebody else, since the form was shown
  await page.getByLabel('Queues on each').fill('3');
  await page.getByLabel('Keep messages for').fill('');
  await page.getByLabel('Writable').uncheck();
  await page.getByLabel('Force it').check();
  await press(page, 'Save');
  await answer(page, 'beyond the new limit', 'Save');
  await answer(page, 'A forced change', 'Save');
  await sees(page, 'Saved.', '#done');
  const { writeQueues, writable, ordered, attributes } = await settings();
  assert.deepEqual([writeQueues, writable, ordered, attributes], [3, false, true, { 'message.type': 'NORMAL' }]);

  await press(page, 'Delete this topic');
  await answer(page, 'eu%refunds', 'Go back');
  await settings();
  await press(page, 'Delete this topic');
  await answer(page, 'cannot be undone', 'Delete this topic');
  await sees(page, 'eu%refunds has been deleted.', '#done');
  await assert.rejects(settings, /404/);
});

scenario('a group is created, paused, reset and deleted', { refusals: [400, 404] }, async page => {
  const group = () => api('GET /groups/audit');
  await page.goto('/groups');
  await follow(page, 'New group');
  await page.getByLabel('Name').fill('audit');
  await page.getByLabel('Attempts').fill('5');
  await press(page, 'Create');
  await sees(page, 'Created.', '#done');
  await api('POST /groups/audit/reset', { topic: 'orders', to: 'first' });

  await follow(page, 'Settings');
  await page.getByLabel('Paused').check();
  await press(page, 'Save');
  await sees(page, 'Saved.', '#done');
  assert.equal((await group()).settings.maxAttempts, 5);
  await follow(page, 'Status');
  await sees(page, 'The group is paused');

  const inAnHourInUTC = new Date(Date.now() + 3600_000).toISOString().slice(0, 16).replace('T', ' '); // which is long past in the browser's zone
  for (const [to, before, effect, after] of [['last', 40, 'again: 0; to be skipped: 40', 0], [inAnHourInUTC, 0, 'again: 40; to be skipped: 0', 40]]) {
    await follow(page, 'Reset');
    assert.equal(await page.getByRole('button', { name: 'Apply' }).count(), 0);
    await page.getByLabel('Move to').fill(to);
    await follow(page, 'Preview the reset', 'button');
    assert.equal((await group()).lag, before);
    await press(page, 'Apply this reset');
    await answer(page, effect, 'Apply this reset');
    await sees(page, 'has been reset', '#done');
    assert.equal((await group()).lag, after);
  }

  for (const [name, outcome] of [['billing', 'stop them first'], ['audit', 'audit has been deleted']]) {
    await page.goto(`/groups/${name}/settings`);
    await press(page, 'Delete this group');
    await answer(page, name, 'Delete this group');
    await sees(page, outcome, '.note');
  }
  await assert.rejects(group, /404/);
});

scenario('a timer is cancelled, and transactions are settled', { refusals: [409] }, async page => {
  for (const [address, key, button, state] of [
    ['/timers', 'order-1101', 'Cancel timer', 'recalled'], ['/transactions', 'order-1200', 'Commit', 'delivered'], ['/transactions', 'order-1201', 'Roll back', 'rolled-back'],
  ]) {
    await page.goto(address);
    const row = page.locator('tr', { hasText: key });
    await press(row, button);
    await answer(page, await row.locator('.id').innerText(), button);
    await sees(page, 'has been', '#done');
    assert.equal(await row.count(), 0);
    assert.equal((await api(`GET /trace?key=${key}`)).stories[0].state, state);
  }
  const [{ broker, logOffset }] = (await api('GET /transactions?key=order-1202')).messages;
  await api(`POST /transactions/${broker}/${logOffset}/rollback`); // by somebody else
  await press(page.locator('tr', { hasText: 'order-1202' }), 'Commit');
  await answer(page, 'Commit', 'Commit');
  await sees(page, /\w/, '#failure');
});
