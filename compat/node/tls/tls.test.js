const assert = require('node:assert/strict');
const { Inbox, bodies, message, receive, scenario } = require('../support');

scenario('clients that trust the certificate share the port with cleartext', async s => {
  const topic = await s.topic(), inbox = new Inbox();
  await s.push(topic, inbox, { sslEnabled: true });
  await (await s.producer(topic, { sslEnabled: true })).send(message(topic, 'secret'));
  assert.deepEqual(bodies(await inbox.wait(1)), ['secret']);
  for (const sslEnabled of [true, false]) {
    assert.deepEqual(bodies(await receive(await s.simple(topic, { sslEnabled }), 1)), ['secret']);
  }
});
