const assert = require('node:assert/strict');
const { markup, scenario, api, sees, comesToShow, press, follow, answer } = require('../support.js');

scenario('markup stays text', { refusals: [400, 404] }, async page => {
  const escaped = encodeURIComponent(markup);
  // It must be there at least so many times, as text, and have made no element.
  const showsIt = async (times, selector = 'main') => {
    const text = await page.locator(selector).textContent();
    assert.ok(text.split(markup).length > times, `${page.url()} has it fewer than ${times} times`);
    assert.equal(await page.evaluate(() => document.querySelectorAll('x-injected, [onclick]').length), 0, page.url());
  };
  for (const [address, times] of Object.entries({
    '/topics/odd/messages': 3, '/groups/odd-members/settings': 2, '/groups/odd-letters/dead-letters': 3, '/timers?topic=odd': 3,
    '/transactions?topic=odd': 3, [`/trace?key=${escaped}`]: 18, [`/topics/${escaped}`]: 1, [`/groups/odd-members?topic=${escaped}`]: 1,
  })) {
    await page.goto(address);
    await showsIt(times);
  }
  for (const [address, field] of [['/topics?q=', 'q'], ['/send?topic=', 'topic'], ['/timers?sql=', 'sql'], ['/groups/analytics/reset?topic=orders&to=', 'to']]) {
    await page.goto(address + escaped);
    assert.equal(await page.locator(`[name=${field}]`).inputValue(), markup);
    await showsIt(0);
  }
  await page.goto('/topics/odd/messages');
  await follow(page, await page.locator('.id').innerText());
  await showsIt(6);

  await page.goto(`/groups/odd-letters/dead-letters?containing=${escaped}`);
  await press(page, 'Redrive all that match');
  await answer(page, 'odd-letters', 'Redrive all that match');
  await sees(page, 'Finished. Redriven: 1.', '#progress');
  await showsIt(3);

  await page.goto('/topics/odd/tail');
  await page.getByText('Listening').waitFor();
  await api(`POST /topics/odd/messages?tag=${escaped}&key=${escaped}`, markup);
  await page.locator('#tail td').first().waitFor();
  await showsIt(3, '#tail');

  await page.goto('/new-group');
  await page.getByLabel('Name').fill('<x-injected>');
  await press(page, 'Create');
  await sees(page, '<x-injected>', '[role=alert]');
  await showsIt(0);

  await comesToShow(page, '/groups/odd-members', markup, '.finding .preview');
  await sees(page, 'Members subscribe differently');
  await showsIt(9);

  await api('DELETE /topics/odd');
  await page.goto('/groups/odd-letters/dead-letters');
  await press(page, 'Redrive all');
  await answer(page, 'all its dead letters', 'Redrive all');
  await sees(page, /Finished.*Failed: 1\..*its topic "odd"/s, '#progress');
  await showsIt(3);
});

scenario('a stuck group names the queue, the message, the client and the time', {}, async page => {
  await comesToShow(page, '/groups/shipping', 'A message has been taken and not finished');
  const [{ place, message, client }] = (await api('GET /groups/shipping/explanation')).findings;
  for (const fact of [`${place.broker}, queue ${place.queue}, offset ${place.committed}`, message.id, 'order-1007', client, /\d+ (s|min) ago/]) await sees(page, fact, '.finding');
  await press(page, '中文');
  await sees(page, `${place.broker}，队列 ${place.queue}，位点 ${place.committed}`, '.finding');
  await page.goto('/groups/notifications');
  await sees(page, '没有受阻');
});
