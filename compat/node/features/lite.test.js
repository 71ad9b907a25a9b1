const assert = require('node:assert/strict');
const { ConsumeResult, ConsumeResultSuspend, OffsetOption } = require('rocketmq-client-nodejs');
const { Inbox, bodies, message, numbered, scenario } = require('../support');

const apogeeOnly = { rocketMQ: 'needs lite topics turned on, and the group bound to its topic' };

async function fill(s, topic, names, count) {
  const producer = await s.producer(topic);
  for (let n = 0; n < count; n++) {
    await Promise.all([...names].map(name => producer.send(message(topic, `${name}${n}`, { liteTopic: name }))));
  }
}

scenario('each lite consumer gets its own in order', async s => {
  const topic = await s.topic(), group = await s.group(), inboxes = Object.entries({ a: new Inbox(), b: new Inbox() });
  for (const [name, inbox] of inboxes) await (await s.lite(topic, group, inbox)).subscribeLite(name);
  await fill(s, topic, 'abc', 30);
  for (const [name, inbox] of inboxes) {
    assert.deepEqual((await inbox.wait(30)).map(m => [m.liteTopic, `${m.body}`]), numbered(name, 30).map(body => [name, body]));
  }
}, apogeeOnly);

for (const [what, result] of [['failure', ConsumeResult.FAILURE], ['suspension', ConsumeResultSuspend.of(1000)]]) {
  scenario(`a lite ${what} is retried later, before what follows`, async s => {
    const topic = await s.topic(), inbox = new Inbox(() => inbox.messages.length === 1 && result);
    await fill(s, topic, 'a', 3);
    await (await s.lite(topic, await s.group(), inbox)).subscribeLite('a');
    const got = await inbox.wait(4);
    assert.deepEqual(bodies(got), ['a0', 'a0', 'a1', 'a2']);
    assert.ok(got[1].at - got[0].at > 900, `the retry came after ${got[1].at - got[0].at} ms`);
  }, apogeeOnly);
}

scenario('a lite subscription starts where it asks, and ends', async s => {
  const topic = await s.topic(), inbox = new Inbox(), consumer = await s.lite(topic, await s.group(), inbox);
  await fill(s, topic, 'ab', 5);
  await consumer.subscribeLite('a', OffsetOption.ofTailN(2));
  await consumer.subscribeLite('b', OffsetOption.MAX_OFFSET);
  assert.deepEqual(bodies(await inbox.wait(2)), ['a3', 'a4']);
  await consumer.unsubscribeLite('a');
  await fill(s, topic, 'a', 1);
  await fill(s, topic, 'b', 1);
  assert.deepEqual(bodies(await inbox.wait(3)), ['a3', 'a4', 'b0']);
}, apogeeOnly);
