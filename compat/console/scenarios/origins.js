const assert = require('node:assert/strict');
const { once } = require('node:events');
const http = require('node:http');
const { site, scenario, api } = require('../support.js');

scenario('a page from another origin cannot use the API', { watched: false }, async page => {
  const other = http.createServer((_, response) => response.setHeader('Content-Type', 'text/html').end('<!doctype html><form method="post" enctype="text/plain"><input name="a"></form>'));
  await once(other.listen(0, '127.0.0.1').unref(), 'listening');
  await api('PUT /topics/guarded');
  const topic = `${site}/api/v1/topics/guarded`, stored = async () => (await api('GET /topics/guarded')).messages;
  const attempts = () => page.evaluate(async topic => {
    const outcome = (address, options) => fetch(address, options).then(response => response.status, () => 'blocked');
    return {
      read: await outcome(topic),
      change: await outcome(topic, { method: 'PUT' }),
      send: await outcome(`${topic}/messages`, { method: 'POST', body: 'hello' }),
      unseen: await outcome(`${topic}/messages`, { method: 'POST', body: 'hello', mode: 'no-cors' }) === 200,
    };
  }, topic);

  await page.goto(`http://127.0.0.1:${other.address().port}/`);
  assert.deepEqual(await attempts(), { read: 'blocked', change: 'blocked', send: 'blocked', unseen: false });
  const [framed] = await Promise.all([
    page.waitForResponse(`${site}/send`),
    page.evaluate(src => document.body.append(Object.assign(document.createElement('iframe'), { src })), `${site}/send`),
  ]);
  const [posted] = await Promise.all([
    page.waitForResponse(`${topic}/messages`),
    page.waitForEvent('load'),
    page.evaluate(action => Object.assign(document.forms[0], { action }).submit(), `${topic}/messages`),
  ]);
  assert.deepEqual([framed.status(), posted.status(), await stored()], [403, 403, 0]);

  // The same requests work from the console's own origin.
  await page.goto('/send');
  assert.deepEqual(await attempts(), { read: 200, change: 200, send: 200, unseen: true });
  assert.equal(await stored(), 2);
  other.close();
});
