// The Node.js SDK, driven as apps_test.go describes.
const fs = require('node:fs');
const readline = require('node:readline');
const { ConsumeResult, Producer, PushConsumer } = require('rocketmq-client-nodejs');

const logger = new console.Console(fs.createWriteStream(`${process.env.HOME}/sdk.log`));
const producers = new Map();
const messageListener = {
  async consume(m) {
    console.log(`got ${m.body}`);
    return ConsumeResult.SUCCESS;
  },
};

async function obey(verb, endpoints, tls, accessKey, accessSecret, topic, consumerGroup, body) {
  const config = { endpoints, namespace: '', requestTimeout: 20_000, logger, sslEnabled: tls === 'true', sessionCredentials: { accessKey, accessSecret } };
  if (verb === 'consume') {
    await new PushConsumer({ ...config, consumerGroup, subscriptions: new Map([[topic, '*']]), messageListener }).startup();
    return;
  }
  const login = [endpoints, accessKey, accessSecret].join();
  if (!producers.has(login)) {
    const producer = new Producer({ ...config, topics: [topic] });
    await producer.startup();
    producers.set(login, producer);
  }
  await producers.get(login).send({ topic, body: Buffer.from(body) });
}

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    console.log(await obey(...line.split(' ')).then(() => 'done', error => `failed ${error}`.replaceAll('\n', ' ')));
  }
  process.exit();
})();
