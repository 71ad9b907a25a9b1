const assert = require('node:assert/strict');
const { scenario, api, sees, comesToShow, press, follow, answer } = require('../support.js');

scenario('a message has a story, by key and by id', {}, async page => {
  await page.goto('/trace');
  await page.getByLabel('Key or id').fill(' order-1002 ');
  await follow(page, 'Find', 'button');
  assert.deepEqual(await page.locator('.timeline b').allInnerTexts(), ['Sent by its producer', 'Stored in its queue', 'Became a dead letter']);
  for (const fate of [/analytics\s*Waiting/, /billing\s*Dead letter/, /notifications\s*Filtered out/]) await sees(page, fate, 'tr');
  const { id, storedAt } = (await api('GET /trace?key=order-1002')).stories[0].message;
  await sees(page, new Date(Date.parse(storedAt) + 8 * 3600_000).toISOString().slice(0, 19).replace('T', ' '), 'time');
  await page.goto(`/trace?key=${id}`);
  await follow(page, id);
  await sees(page, '王小明', 'pre');
});

scenario('what is sent shows in the tail', { refusals: [400] }, async page => {
  await page.goto('/topics/page-views/tail');
  await page.getByLabel('SQL92').fill('size > 1');
  await follow(page, 'Filter', 'button');
  await page.getByText('Listening').waitFor();

  const form = await page.context().newPage(), body = '\nline one\n第二行 ';
  await form.goto('/topics/page-views');
  await follow(form, 'Send to this topic');
  for (const [label, value] of [['Body', body], ['Tag', 'home'], ['Keys', 'a  b'], ['Properties', 'size=2\nwho=a&b=c d\n'], ['Delay', '5']]) await form.getByLabel(label).fill(value);
  await press(form, 'Send');
  await sees(form, 'with a unit', '[role=alert]');
  await api('POST /topics/page-views/messages?property=size=1', 'unwanted');
  await form.getByLabel('Delay').fill('');
  await press(form, 'Send');
  await sees(form, 'Stored in its queue');
  assert.equal(await form.locator('pre').textContent(), body);
  const { messages } = await api('GET /topics/page-views/messages?tags=home');
  assert.deepEqual(messages.map(m => [m.body, m.keys, m.properties]), [[body, ['a', 'b'], { size: '2', who: 'a&b=c d' }]]);
  await form.close();

  await sees(page, '第二行', '#tail td');
  assert.equal(await page.locator('#tail tbody tr').count(), 1);

  await page.getByLabel('Keep up to date').uncheck();
  for (let round = 0; round < 10; round++) await Promise.all(Array.from({ length: 50 }, () => api('POST /topics/page-views/messages?property=size=3', 'flood')));
  await page.getByLabel('Keep up to date').check();
  await page.getByText('some are left out').waitFor();
  assert.ok(await page.locator('#tail tbody tr').count() <= 200);
});

scenario('dead letters are filtered and redriven', {}, async page => {
  const rows = page.locator('#letters tbody tr'), redriven = async () => (await api('GET /groups/billing/dead-letters')).messages.filter(m => m.redrivenAt).length;
  await page.goto('/dead-letters');
  await follow(page, 'billing');
  assert.equal(await rows.count(), 6);
  await rows.filter({ hasText: 'order-1000' }).getByRole('checkbox').check();
  await press(page, 'Redrive selected');
  await answer(page, 'to billing again', 'Redrive selected');
  await sees(page, 'Finished. Redriven: 1. Redriven before: 0. Failed: 0.', '#progress');
  await sees(page, /order-1000.*Redriven/s, '#letters tr');

  await page.getByLabel('Tags').fill('paid');
  await follow(page, 'Filter', 'button');
  assert.equal(await rows.count(), 3);
  await press(page, 'Redrive all that match');
  await answer(page, 'matches the filter', 'Redrive all that match');
  await sees(page, 'Finished. Redriven: 2. Redriven before: 1. Failed: 0.', '#progress');
  assert.deepEqual((await page.locator('#progress .badge').allInnerTexts()).sort(), ['Redriven', 'Redriven', 'Redriven before']);
  assert.equal(await redriven(), 3);

  // At one a second, there is time to stop it.
  await page.goto('/groups/billing/dead-letters');
  await page.getByLabel('Select all').check();
  await page.getByLabel('Messages a second').fill('1');
  await page.getByLabel('Also those').check();
  await press(page, 'Redrive selected');
  await answer(page, 'selected', 'Redrive selected');
  await sees(page, 'Redriven', '#progress td');
  await press(page, 'Stop');
  await sees(page, /Stopped.*Redriven: [1-5]\. Redriven before: 0/s, '#progress');
  await comesToShow(page, '/trace?key=order-1004', /billing\s*Consumed/, 'tr');
});
