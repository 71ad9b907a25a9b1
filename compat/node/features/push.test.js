const assert = require('node:assert/strict');
const { ConsumeResult, FilterExpression } = require('rocketmq-client-nodejs');
const { FilterType } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');
const { APOGEE, Inbox, bodies, drained, message, numbered, receive, sameItems, scenario } = require('../support');

scenario('a push consumer of several topics, each with its filter', async s => {
  const tagged = await s.topic(), priced = await s.topic(), inbox = new Inbox();
  await s.push({ [tagged]: 'odd', [priced]: new FilterExpression('n >= 30', FilterType.SQL) }, inbox);
  const producer = await s.producer([tagged, priced]);
  await Promise.all(numbered('', 40).flatMap(n => [
    producer.send(message(tagged, `t${n}`, { tag: n % 2 ? 'odd' : 'even' })),
    producer.send(message(priced, `p${n}`, { properties: new Map([['n', n]]) })),
  ]));
  sameItems(bodies(await inbox.wait(30)), [...numbered('t', 40).filter((_, n) => n % 2), ...numbered('p', 40).slice(30)]);
}, { rocketMQ: 'sends settings once, so the start can stall for 5 minutes' });

scenario('a failure is retried later and then is a dead letter', async s => {
  const topic = await s.topic(), group = await s.group({ retryMaxTimes: 2 }), inbox = new Inbox(() => ConsumeResult.FAILURE);
  await s.push(topic, inbox, { group });
  const producer = await s.producer(topic), receipt = await producer.send(message(topic, 'poison', { tag: 't' }));
  const [dead] = await receive(await s.deadLetters(group), 1);
  assert.deepEqual([dead.messageId, dead.body.toString(), dead.tag], [receipt.messageId, 'poison', 't']);
  assert.deepEqual(inbox.messages.map(m => [m.topic, m.deliveryAttempt]), [[topic, 1], [topic, 2], [topic, 3]]);
  if (APOGEE) { // the SDK asks for no delay, and RocketMQ gives it none
    const [first, second, third] = inbox.messages.map(m => m.at);
    assert.ok(second - first > 900 && third - second > 4900, `waited ${second - first} and ${third - second} ms`);
  }
});

scenario('a retry that succeeds is the last', async s => {
  const topic = await s.topic(), group = await s.group(), producer = await s.producer(topic);
  const inbox = new Inbox(m => `${m.body}` === 'flaky' && m.deliveryAttempt === 1 && ConsumeResult.FAILURE);
  const consumer = await s.push(topic, inbox, { group });
  for (const body of ['flaky', 'sound']) await producer.send(message(topic, body));
  await inbox.wait(3);
  await s.stop([consumer]);
  await drained(await s.simple(topic, { group }));
  sameItems(bodies(inbox.messages), ['flaky', 'flaky', 'sound']);
});
