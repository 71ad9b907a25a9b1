import time

from rocketmq.v5.exception import ClientException

from support import Scenario, apogee_only, bodies, message


class Delay(Scenario):
    def test_a_message_waits_for_its_time(self):
        topic = self.topic("DELAY")
        producer, consumer = self.producer(topic), self.simple(topic)
        due = int(time.time()) + 4
        receipt = producer.send(message(topic, "later", delivery_timestamp=due))
        [m] = self.receive(consumer, 1)
        self.assertGreaterEqual(time.time(), due - 1)  # RocketMQ rounds down
        self.assertEqual((m.message_id, m.delivery_timestamp), (receipt.message_id, due * 1000))

    def test_a_recalled_message_never_comes(self):
        topic = self.topic("DELAY")
        producer, consumer = self.producer(topic), self.simple(topic)
        due = int(time.time()) + 15
        recalled = producer.send(message(topic, "recalled", delivery_timestamp=due))
        kept = producer.send(message(topic, "kept", delivery_timestamp=due + 1))
        self.assertEqual(producer.recall_message(topic, recalled.recall_handle), recalled.message_id)
        self.assertEqual(bodies(self.receive(consumer, 1)), ["kept"])
        with self.assertRaises(ClientException):
            producer.recall_message(topic, kept.recall_handle)

    @apogee_only("refuses more than a day")
    def test_a_delay_of_a_year(self):
        topic = self.topic()
        producer = self.producer(topic)
        receipt = producer.send(message(topic, "m", delivery_timestamp=int(time.time()) + 365 * 86400))
        self.assertEqual(producer.recall_message(topic, receipt.recall_handle), receipt.message_id)
