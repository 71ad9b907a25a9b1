const assert = require('node:assert/strict');
const { TransactionResolution } = require('rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb');
const { APOGEE, bodies, drained, message, receive, scenario, until } = require('../support');

// A Ledger commits what is paid for.
class Ledger {
  asked = [];

  async check(m) {
    this.asked.push(m);
    return `${m.body}` === 'paid' ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
  }
}

async function begin(producer, topic, body) {
  const transaction = producer.beginTransaction();
  await producer.send(message(topic, body, { properties: new Map([['order', '7']]) }), transaction);
  return transaction;
}

scenario('only a commit delivers', async s => {
  const topic = await s.topic('TRANSACTION'), producer = await s.producer(topic, { checker: new Ledger() }), consumer = await s.simple(topic);
  await (await begin(producer, topic, 'declined')).rollback();
  await (await begin(producer, topic, 'paid')).commit();
  assert.deepEqual(bodies(await receive(consumer, 1)), ['paid']);
  await drained(consumer);
});

scenario('another producer decides what one has left', async s => {
  const topic = await s.topic('TRANSACTION'), ledger = new Ledger();
  const undecided = { check: async () => TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED };
  const consumer = await s.simple(topic), leaver = await s.producer(topic, { checker: undecided });
  for (const body of ['declined', 'paid']) await begin(leaver, topic, body);
  await s.stop([leaver]);
  await s.producer(topic, { checker: ledger });
  assert.deepEqual(bodies(await receive(consumer, 1)), ['paid']);
  await until(() => new Set(bodies(ledger.asked)).size === 2, () => bodies(ledger.asked));
  for (const m of ledger.asked) assert.deepEqual([m.topic, m.properties.get('order')], [topic, '7']);
  if (APOGEE) await drained(consumer); // RocketMQ can deliver a recovered message twice
});
