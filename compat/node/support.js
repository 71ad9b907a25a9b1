// What scenarios share. Each gets topics, groups and clients of its own.
const assert = require('node:assert/strict');
const fs = require('node:fs');
const { it } = require('node:test');
const { setTimeout: sleep } = require('node:timers/promises');
const { ConsumeResult, LitePushConsumerBuilder, Producer, PushConsumer, SimpleConsumer } = require('rocketmq-client-nodejs');

const APOGEE = process.env.COMPAT_SERVER === 'apogee';
const PATIENCE = 60_000; // for a wait whose length is not what the scenario is about
const SHORTEST_LEASE = 10_000;
const LONG_LEASE = 600_000;
// The SDK's own logger complains on the terminal at each shutdown.
const logger = new console.Console(fs.createWriteStream(`${process.env.HOME}/sdk.log`));
// At the default of 3 s, a busy machine would make the SDK send again.
const CONFIG = { endpoints: process.env.COMPAT_ENDPOINT, namespace: '', requestTimeout: 30_000, logger };

let serial = 0;

// control has the Go runner do what the SDK cannot.
async function control(action, fields) {
  const response = await fetch(`http://${process.env.COMPAT_CONTROL}`, { method: 'POST', body: JSON.stringify({ action, ...fields }) });
  assert.equal(response.status, 200, await response.text());
}

const message = (topic, body, fields) => ({ topic, body: Buffer.from(body), ...fields });
const bodies = messages => messages.map(m => m.body.toString());
const numbered = (prefix, count) => Array.from({ length: count }, (_, i) => `${prefix}${i}`);
const sameItems = (got, want) => assert.deepEqual([...got].sort(), [...want].sort());

async function until(condition, describe) {
  for (const deadline = Date.now() + PATIENCE; !(await condition()); await sleep(50)) {
    if (Date.now() > deadline) assert.fail(`after ${PATIENCE} ms: ${describe()}`);
  }
}

// receive goes on until it has that many messages, and fails if it gets more.
async function receive(consumer, count, { lease = LONG_LEASE, ack = true, batch = 32 } = {}) {
  const got = [];
  const describe = () => `want ${count}, have ${got.map(m => m.body.subarray(0, 40))}`;
  await until(async () => {
    for (const m of await consumer.receive(batch, lease)) {
      got.push(m);
      if (ack) await consumer.ack(m);
    }
    return got.length >= count;
  }, describe);
  assert.equal(got.length, count, describe());
  return got;
}

const drained = async consumer => assert.deepEqual(bodies(await consumer.receive(32, LONG_LEASE)), []);

// inOrder checks that each message group's bodies are its name followed by 0 to count - 1.
function inOrder(messages, count) {
  for (const name of new Set(messages.map(m => m.messageGroup))) {
    assert.deepEqual(bodies(messages.filter(m => m.messageGroup === name)), numbered(name, count));
  }
}

// An Inbox keeps what a push consumer is given, and when. `answer` may return a result other than success.
class Inbox {
  messages = [];

  constructor(answer = () => undefined) {
    this.answer = answer;
  }

  async consume(m) {
    this.messages.push({ ...m, at: Date.now() });
    return this.answer(m) || ConsumeResult.SUCCESS;
  }

  async wait(count) {
    await until(() => this.messages.length >= count, () => `want ${count}, have ${bodies(this.messages)}`);
    return [...this.messages];
  }
}

// A Stage is one scenario's view of the server.
class Stage {
  #clients = new Set();

  // topic names one. Unless told to declare it, it leaves Apogee to create one with no type.
  async topic(type = 'NORMAL', { declare = false, name = `topic-${serial++}` } = {}) {
    if (declare || !APOGEE) await control('topic', { name, type });
    return name;
  }

  // group names one, likewise.
  async group(settings) {
    const name = `group-${serial++}`;
    if (settings || !APOGEE) await control('group', { name, settings: settings ?? {} });
    return name;
  }

  // The SDK would wait for its settings without end.
  async #start(starting) {
    const client = await Promise.race([starting, sleep(PATIENCE, null, { ref: false })]);
    assert.ok(client, `the client has not started after ${PATIENCE} ms`);
    this.#clients.add(client);
    return client;
  }

  #startup(client) {
    return this.#start(client.startup().then(() => client));
  }

  producer(topics, options) {
    return this.#startup(new Producer({ ...CONFIG, topics: [topics].flat(), ...options }));
  }

  // subscriptions is a topic, or an object of topics and their filters.
  async #consumer(Kind, subscriptions, { group, ...options } = {}) {
    subscriptions = new Map(typeof subscriptions === 'string' ? [[subscriptions, '*']] : Object.entries(subscriptions));
    return this.#startup(new Kind({ ...CONFIG, consumerGroup: group ?? await this.group(), subscriptions, ...options }));
  }

  simple(subscriptions, options) {
    return this.#consumer(SimpleConsumer, subscriptions, { awaitDuration: 5000, ...options });
  }

  push(subscriptions, messageListener, options) {
    return this.#consumer(PushConsumer, subscriptions, { messageListener, ...options });
  }

  lite(topic, group, listener) {
    const builder = new LitePushConsumerBuilder().setClientConfiguration(CONFIG);
    return this.#start(builder.setConsumerGroup(group).bindTopic(topic).setMessageListener(listener).build());
  }

  async deadLetters(group) {
    return this.simple(await this.topic('NORMAL', { name: `%DLQ%${group}` }));
  }

  async stop(clients = [...this.#clients]) {
    for (const client of clients) this.#clients.delete(client);
    await Promise.all(clients.map(client => client.shutdown()));
  }
}

// scenario declares a test. If Apogee is deliberately better, `rocketMQ` says what that does instead.
function scenario(name, run, { rocketMQ } = {}) {
  if (!new RegExp(process.env.COMPAT_SCENARIO).test(name)) return;
  it(name, { skip: !APOGEE && rocketMQ && `RocketMQ ${rocketMQ}` }, async () => {
    const stage = new Stage();
    try {
      await run(stage).finally(() => stage.stop());
    } catch (error) {
      process.exitCode = 1; // run.js may exit before node:test has set it
      throw error;
    }
  });
}

module.exports = {
  APOGEE, LONG_LEASE, SHORTEST_LEASE, Inbox, bodies, control, drained, inOrder, message, numbered, receive, sameItems, scenario, until,
};
