const assert = require('node:assert/strict');
const { FilterExpression } = require('rocketmq-client-nodejs');
const { FilterType } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');
const { LONG_LEASE, SHORTEST_LEASE, bodies, drained, message, numbered, receive, sameItems, scenario } = require('../support');

async function filled(s, ...sent) {
  const topic = await s.topic(), producer = await s.producer(topic);
  for (const body of sent) await producer.send(message(topic, body));
  return topic;
}

async function leaseBoth(consumer) {
  const messages = await receive(consumer, 2, { lease: SHORTEST_LEASE, ack: false });
  return Object.fromEntries(messages.map(m => [m.body, m]));
}

scenario('only what is not acknowledged returns', async s => {
  const consumer = await s.simple(await filled(s, 'done', 'dropped')), start = Date.now();
  const { done, dropped } = await leaseBoth(consumer);
  await consumer.ack(done);
  const [again] = await receive(consumer, 1, { ack: false });
  assert.ok(Date.now() - start >= SHORTEST_LEASE);
  assert.deepEqual([again.messageId, again.deliveryAttempt], [dropped.messageId, 2]);
  await assert.rejects(consumer.ack(dropped), { code: 40013 });
  await consumer.ack(again);
  await drained(consumer);
});

scenario('a longer lease outlasts the first', async s => {
  const consumer = await s.simple(await filled(s, 'kept', 'dropped'));
  const { kept } = await leaseBoth(consumer);
  await consumer.changeInvisibleDuration(kept, LONG_LEASE);
  assert.deepEqual(bodies(await receive(consumer, 1)), ['dropped']);
  await drained(consumer);
  await consumer.ack(kept);
});

scenario('shorter leases count attempts up to a dead letter', async s => {
  const group = await s.group({ retryMaxTimes: 2 }), consumer = await s.simple(await filled(s, 'poison'), { group });
  for (const attempt of [1, 2, 3]) {
    const [m] = await receive(consumer, 1, { ack: false });
    assert.equal(m.deliveryAttempt, attempt);
    await consumer.changeInvisibleDuration(m, 1000);
  }
  await drained(consumer);
  await drained(consumer);
  assert.deepEqual(bodies(await receive(await s.deadLetters(group), 1)), ['poison']);
});

scenario('a lease cannot begin too short', async s => {
  const consumer = await s.simple(await filled(s, 'm'));
  await assert.rejects(consumer.receive(1, SHORTEST_LEASE - 1), { code: 40011 });
});

scenario('a receive waits for a send', async s => {
  const topic = await s.topic(), producer = await s.producer(topic), consumer = await s.simple(topic, { awaitDuration: 20_000 });
  const [got] = await Promise.all([consumer.receive(1, LONG_LEASE), producer.send(message(topic, 'm'))]);
  assert.deepEqual(bodies(got), ['m']);
});

scenario('members share and groups do not', async s => {
  const sent = numbered('m', 10), topic = await filled(s, ...sent), group = await s.group();
  const share = async () => receive(await s.simple(topic, { group }), 5, { ack: false, batch: 1 });
  sameItems(bodies([...await share(), ...await share()]), sent);
  sameItems(bodies(await receive(await s.simple(topic), 10)), sent);
});

scenario('filters', async s => {
  const topic = await s.topic(), producer = await s.producer(topic);
  for (const [tag, price] of [['Aa', '5'], ['BB', '50'], ['C', '500']]) { // the first two tags have one hash
    await producer.send(message(topic, tag, { tag, properties: new Map([['price', price]]) }));
  }
  const sql = new FilterExpression("price > 10 AND TAGS <> 'C'", FilterType.SQL);
  for (const [filter, want] of [['Aa || C', ['Aa', 'C']], [sql, ['BB']]]) {
    const consumer = await s.simple({ [topic]: filter });
    sameItems(bodies(await receive(consumer, want.length)), want);
    await drained(consumer);
  }
});
