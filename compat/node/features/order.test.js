const assert = require('node:assert/strict');
const { ConsumeResult } = require('rocketmq-client-nodejs');
const { Inbox, bodies, inOrder, message, receive, sameItems, scenario } = require('../support');

async function fill(s, topic, keys, count) {
  const producer = await s.producer(topic);
  for (let n = 0; n < count; n++) {
    await Promise.all([...keys].map(key => producer.send(message(topic, `${key}${n}`, { messageGroup: key }))));
  }
}

scenario('push consumers keep each message group in order', async s => {
  const topic = await s.topic('FIFO', { declare: true }), group = await s.group({ consumeMessageOrderly: true }), inbox = new Inbox();
  for (const enableFifoConsumeAccelerator of [false, true]) await s.push(topic, inbox, { group, enableFifoConsumeAccelerator });
  await fill(s, topic, 'abcde', 20);
  inOrder(await inbox.wait(100), 20);
});

scenario('order needs nothing set up', async s => {
  const topic = await s.topic(), inbox = new Inbox();
  await fill(s, topic, 'abc', 15);
  await s.push(topic, inbox);
  inOrder(await inbox.wait(45), 15);
}, { rocketMQ: 'keeps order only for a group that is set to' });

scenario('a failing message holds its followers until it is a dead letter', async s => {
  const topic = await s.topic('FIFO', { declare: true }), group = await s.group({ consumeMessageOrderly: true, retryMaxTimes: 1 });
  const inbox = new Inbox(m => `${m.body}` === 'a1' && ConsumeResult.FAILURE);
  await fill(s, topic, 'a', 3);
  await s.push(topic, inbox, { group });
  assert.deepEqual(bodies(await receive(await s.deadLetters(group), 1)), ['a1']);
  const got = await inbox.wait(4);
  assert.deepEqual(bodies(got), ['a0', 'a1', 'a1', 'a2']);
  assert.ok(got[2].at - got[1].at > 900, `the retry came after ${got[2].at - got[1].at} ms`);
}, { rocketMQ: 'sends a retry policy that this SDK ignores, so the first failure makes a dead letter' });

scenario('a stalled message group holds up only itself', async s => {
  const topic = await s.topic('FIFO', { declare: true }), consumer = await s.simple(topic);
  await fill(s, topic, 'a', 2);
  const [head] = await receive(consumer, 1, { ack: false, batch: 1 });
  await fill(s, topic, 'bcdefghi', 1); // two on each queue
  sameItems(bodies(await receive(consumer, 8)), [...'bcdefghi'].map(key => `${key}0`));
  await consumer.ack(head);
  assert.deepEqual(bodies([head, ...await receive(consumer, 1)]), ['a0', 'a1']);
}, { rocketMQ: 'holds up the whole queue, and does not take FIFO from the topic' });

scenario('the highest priority comes first', async s => {
  const topic = await s.topic('PRIORITY'), producer = await s.producer(topic);
  for (const priority of [1, 3, 2]) await producer.send(message(topic, 'm', { priority })); // the SDK sends 0 as a plain message
  assert.deepEqual((await receive(await s.simple(topic), 3, { batch: 1 })).map(m => m.priority), [3, 2, 1]);
});
