const assert = require('node:assert/strict');
const { randomBytes } = require('node:crypto');
const { bodies, control, message, numbered, receive, sameItems, scenario } = require('../support');

scenario('every field arrives', async s => {
  const topic = await s.topic(), properties = new Map([['colour', 'red'], ['城市', '杭州']]), before = Date.now();
  const producer = await s.producer(topic);
  const receipt = await producer.send(message(topic, 'héllo', { tag: 'greeting', keys: ['k1', 'k2'], properties }));
  const [m] = await receive(await s.simple(topic), 1);
  assert.deepEqual([m.topic, m.messageId, m.body.toString(), m.tag], [topic, receipt.messageId, 'héllo', 'greeting']);
  assert.deepEqual([m.keys.sort(), m.properties, m.deliveryAttempt], [['k1', 'k2'], properties, 1]);
  assert.ok(!m.corrupted && before <= m.bornTimestamp && m.bornTimestamp <= Date.now());
});

scenario('many sends at once', async s => {
  const topic = await s.topic(), producer = await s.producer(topic), sent = numbered('m', 100);
  const receipts = await Promise.all(sent.map(body => producer.send(message(topic, body))));
  const got = await receive(await s.simple(topic), sent.length);
  sameItems(got.map(m => [m.messageId, m.body.toString()]), receipts.map((r, i) => [r.messageId, sent[i]]));
});

// The SDK takes no frame over 4 MiB, and a frame holds more than the body.
scenario('bodies of nearly 4 MiB', async s => {
  const topic = await s.topic(), producer = await s.producer(topic), body = randomBytes((4 << 20) - 1024);
  for (let i = 0; i < 2; i++) await producer.send(message(topic, body));
  // Reading them takes some 200 turns of the event loop, which every scenario shares.
  const consumer = await s.simple(topic, { requestTimeout: 150_000 });
  for (const m of await receive(consumer, 2)) assert.ok(m.body.equals(body) && !m.corrupted);
});

scenario('a refusal has its code', async s => {
  const topic = await s.topic(), producer = await s.producer(topic);
  await assert.rejects(producer.send(message(topic, 'm', { properties: new Map([['UNIQ_KEY', 'reserved']]) })), { code: 40007 });
});

scenario('a typed topic takes no other type', async s => {
  const topic = await s.topic('FIFO', { declare: true }), producer = await s.producer(topic);
  await assert.rejects(producer.send(message(topic, 'plain')), /message type/);
});

// The SDK misses settings that come while it is still fetching routes.
scenario('many topics at start', async s => {
  const topics = await Promise.all(numbered('', 20).map(() => s.topic()));
  const producer = await s.producer(topics), consumer = await s.simple(Object.fromEntries(topics.map(topic => [topic, '*'])));
  await Promise.all(topics.map(topic => producer.send(message(topic, topic))));
  sameItems((await receive(consumer, topics.length)).map(m => [m.topic, m.body.toString()]), topics.map(topic => [topic, topic]));
}, { rocketMQ: 'sends settings once, so the start can stall for 5 minutes' });

scenario('a topic first named in a send', async s => {
  const topic = await s.topic(), producer = await s.producer([]);
  await producer.send(message(topic, 'm'));
  assert.deepEqual(bodies(await receive(await s.simple(topic), 1)), ['m']);
});

scenario('a compressed classic message', async s => {
  const topic = await s.topic(), body = 'squeeze me '.repeat(10_000);
  await control('classic-send', { name: topic, body });
  const [m] = await receive(await s.simple(topic), 1);
  assert.ok(m.body.toString() === body && !m.corrupted);
  assert.deepEqual([m.tag, m.keys.sort(), m.properties.get('colour')], ['classic', ['k1', 'k2'], 'red']);
}, { rocketMQ: 'passes on zlib, which this SDK cannot read' });

scenario('one topic takes every type', async s => {
  const topic = await s.topic(), producer = await s.producer(topic);
  const kinds = { plain: {}, fifo: { messageGroup: 'g' }, delay: { delay: 500 }, priority: { priority: 1 } };
  for (const [body, fields] of Object.entries(kinds)) await producer.send(message(topic, body, fields));
  sameItems(bodies(await receive(await s.simple(topic), 4)), Object.keys(kinds));
}, { rocketMQ: 'gives a topic one type' });
