const assert = require('node:assert/strict');
const { bodies, message, receive, scenario } = require('../support');

scenario('a message waits for its time', async s => {
  const topic = await s.topic('DELAY'), producer = await s.producer(topic), consumer = await s.simple(topic);
  const due = new Date(Date.now() + 4000), receipt = await producer.send(message(topic, 'later', { deliveryTimestamp: due }));
  const [m] = await receive(consumer, 1);
  assert.ok(Date.now() >= due - 1000); // RocketMQ rounds down
  assert.deepEqual([m.messageId, m.deliveryTimestamp], [receipt.messageId, due]);
});

scenario('a recalled message never comes', async s => {
  const topic = await s.topic('DELAY'), producer = await s.producer(topic), consumer = await s.simple(topic);
  const recalled = await producer.send(message(topic, 'recalled', { delay: 15_000 }));
  const kept = await producer.send(message(topic, 'kept', { delay: 16_000 }));
  assert.equal((await producer.recallMessage(topic, recalled.recallHandle)).messageId, recalled.messageId);
  assert.deepEqual(bodies(await receive(consumer, 1)), ['kept']);
  await assert.rejects(producer.recallMessage(topic, kept.recallHandle), /Failed to recall/);
});
