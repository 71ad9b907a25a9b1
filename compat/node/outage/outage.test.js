const assert = require('node:assert/strict');
const { Inbox, LONG_LEASE, bodies, control, inOrder, message, numbered, receive, scenario, until } = require('../support');

const KEYS = 'abcdefghijkl'; // in a cluster, one for each queue of each broker group

// persist repeats a call until it succeeds, as a program must while its broker is away.
async function persist(call) {
  let outcome;
  await until(() => call().then(result => (outcome = result, true), error => (outcome = error, false)), () => outcome);
  return outcome;
}

scenario('the same clients carry on', async s => {
  const pushed = await s.topic(), leased = await s.topic(), streamed = await s.topic(), inbox = new Inbox();
  const producer = await s.producer([pushed, leased, streamed]), holder = await s.simple(leased), reader = await s.simple(streamed);
  await s.push(pushed, inbox);
  for (const key of KEYS) {
    await producer.send(message(pushed, `${key}0`, { messageGroup: key }));
    for (const body of numbered(key, 2)) await producer.send(message(leased, body, { messageGroup: key }));
  }
  await inbox.wait(KEYS.length);
  const held = await receive(holder, KEYS.length, { ack: false });

  // Sends go on through the outage, and for a while after it.
  const missing = new Set();
  const sendNext = async () => {
    await persist(() => producer.send(message(streamed, `${missing.size}`)));
    missing.add(`${missing.size}`);
  };
  await sendNext();
  let over = false;
  const outage = control('outage').finally(() => { over = true; });
  while (!over) await sendNext();
  await outage;
  for (let i = 0; i < 20; i++) await sendNext();

  for (const key of KEYS) await persist(() => producer.send(message(pushed, `${key}1`, { messageGroup: key })));
  inOrder(await inbox.wait(2 * KEYS.length), 2);

  // Leases have survived: they still hold back what follows, and can be acknowledged.
  assert.deepEqual(await persist(() => holder.receive(32, LONG_LEASE)), []);
  for (const m of held) await persist(() => holder.ack(m));
  inOrder([...held, ...await receive(holder, KEYS.length)], 2);

  // A send that the program repeats has a new id, so it may be stored twice.
  await until(async () => {
    for (const body of bodies(await persist(() => reader.receive(32, LONG_LEASE)))) missing.delete(body);
    return missing.size === 0;
  }, () => `missing ${[...missing]}`);
});
