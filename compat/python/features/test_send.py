import random
import time

from rocketmq import FilterExpression, SimpleConsumer
from rocketmq.v5.exception import ClientException

from support import CONFIG, PATIENCE, Scenario, apogee_only, bodies, control, message, numbered


class Send(Scenario):
    def test_every_field_arrives(self):
        topic, properties = self.topic(), {"colour": "red", "城市": "杭州"}
        before = int(time.time()) * 1000
        receipt = self.producer(topic).send(message(topic, "héllo", tag="greeting", keys=["k1", "k2"], properties=properties))
        [m] = self.receive(self.simple(topic), 1)
        self.assertEqual((m.topic, m.message_id, m.body.decode(), m.tag), (topic, receipt.message_id, "héllo", "greeting"))
        self.assertEqual((m.keys, m.properties, m.delivery_attempt, m.corrupted), ({"k1", "k2"}, properties, 1, False))
        self.assertTrue(before <= m.born_timestamp <= time.time() * 1000, m.born_timestamp)

    def test_asynchronous_sends(self):
        topic, sent = self.topic(), numbered("m", 100)
        producer = self.producer(topic)
        futures = [producer.send_async(message(topic, body)) for body in sent]
        ids = {future.result(PATIENCE).message_id: body for future, body in zip(futures, sent)}
        self.assertEqual({m.message_id: m.body.decode() for m in self.receive(self.simple(topic), len(sent))}, ids)

    def test_the_largest_body(self):
        topic, body = self.topic(), random.randbytes(4 << 20)
        producer = self.producer(topic)
        for _ in range(2):
            producer.send(message(topic, body))
        for m in self.receive(self.simple(topic), 2):
            self.assertTrue(m.body == body and not m.corrupted)

    def test_a_refusal_has_its_code(self):
        topic = self.topic()
        with self.assertRaises(ClientException) as caught:
            self.producer(topic).send(message(topic, "m", properties={"UNIQ_KEY": "reserved"}))
        self.assertEqual(caught.exception.code, 40007)

    def test_a_typed_topic_takes_no_other_type(self):
        topic = self.topic("FIFO", declare=True)
        with self.assertRaisesRegex(ClientException, "message type"):
            self.producer(topic).send(message(topic, "plain"))

    def test_several_topics_at_start(self):
        topics = [self.topic() for _ in range(3)]
        producer = self.producer(*topics)
        consumer = self.start(SimpleConsumer(CONFIG, self.group(), dict.fromkeys(topics, FilterExpression()), await_duration=5))
        for topic in topics:
            producer.send(message(topic, topic))
        self.assertCountEqual([(m.topic, m.body.decode()) for m in self.receive(consumer, 3)], zip(topics, topics))

    def test_a_topic_first_named_in_a_send(self):
        topic = self.topic()
        self.producer().send(message(topic, "m"))
        self.assertEqual(bodies(self.receive(self.simple(topic), 1)), ["m"])

    def test_a_compressed_classic_message(self):
        topic, body = self.topic(), "squeeze me " * 10_000
        control("classic-send", name=topic, body=body)
        [m] = self.receive(self.simple(topic), 1)
        self.assertTrue(m.body.decode() == body and not m.corrupted)
        self.assertEqual((m.tag, m.keys, m.properties["colour"]), ("classic", {"k1", "k2"}, "red"))

    @apogee_only("gives a topic one type")
    def test_one_topic_takes_every_type(self):
        topic = self.topic()
        producer = self.producer(topic)
        kinds = {"plain": {}, "fifo": {"message_group": "g"}, "delay": {"delivery_timestamp": int(time.time()) + 1}, "priority": {"priority": 1}}
        for body, fields in kinds.items():
            producer.send(message(topic, body, **fields))
        self.assertCountEqual(bodies(self.receive(self.simple(topic), len(kinds))), kinds)
