import time

from rocketmq import FilterExpression
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.exception import ClientException

from support import LONG_LEASE, PATIENCE, SHORTEST_LEASE, Scenario, bodies, message, numbered


class Simple(Scenario):
    def filled(self, *sent):
        topic = self.topic()
        producer = self.producer(topic)
        for body in sent:
            producer.send(message(topic, body))
        return topic

    def test_only_what_is_not_acknowledged_returns(self):
        consumer = self.simple(self.filled("done", "dropped"))
        start = time.monotonic()
        first = {m.body: m for m in self.receive(consumer, 2, lease=SHORTEST_LEASE, ack=False)}
        consumer.ack(first[b"done"])
        [again] = self.receive(consumer, 1, ack=False)
        self.assertGreaterEqual(time.monotonic() - start, SHORTEST_LEASE - 0.1)
        self.assertEqual((again.message_id, again.delivery_attempt), (first[b"dropped"].message_id, 2))
        with self.assertRaises(ClientException) as caught:
            consumer.ack(first[b"dropped"])
        self.assertEqual(caught.exception.code, 40013)
        consumer.ack(again)
        self.assert_drained(consumer)

    def test_a_longer_lease_outlasts_the_first(self):
        consumer = self.simple(self.filled("kept", "dropped"))
        first = {m.body: m for m in self.receive(consumer, 2, lease=SHORTEST_LEASE, ack=False)}
        consumer.change_invisible_duration(first[b"kept"], LONG_LEASE)
        self.assertEqual(bodies(self.receive(consumer, 1)), ["dropped"])
        self.assert_drained(consumer)
        consumer.ack(first[b"kept"])

    def test_shorter_leases_count_attempts_up_to_a_dead_letter(self):
        group = self.group(retryMaxTimes=2)
        consumer = self.simple(self.filled("poison"), group)
        for attempt in 1, 2, 3:
            [m] = self.receive(consumer, 1, ack=False)
            self.assertEqual(m.delivery_attempt, attempt)
            consumer.change_invisible_duration(m, 1)
        self.assert_drained(consumer)
        self.assert_drained(consumer)
        self.assertEqual(bodies(self.receive(self.dead_letters(group), 1)), ["poison"])

    def test_a_lease_cannot_begin_too_short(self):
        with self.assertRaises(ClientException) as caught:
            self.simple(self.filled("m")).receive(1, SHORTEST_LEASE - 1)
        self.assertEqual(caught.exception.code, 40011)

    def test_an_asynchronous_receive_waits_for_a_send(self):
        topic = self.topic()
        producer, consumer = self.producer(topic), self.simple(topic)
        consumer.await_duration = 20
        waiting = consumer.receive_async(1, LONG_LEASE)
        producer.send(message(topic, "m"))
        self.assertEqual(bodies(waiting.result(PATIENCE)), ["m"])

    def test_members_share_and_groups_do_not(self):
        sent, group = numbered("m", 10), self.group()
        topic = self.filled(*sent)
        shares = [self.receive(self.simple(topic, group), 5, ack=False, batch=1) for _ in range(2)]
        self.assertCountEqual(bodies(shares[0] + shares[1]), sent)
        self.assertCountEqual(bodies(self.receive(self.simple(topic), 10)), sent)

    def test_filters(self):
        topic = self.topic()
        producer = self.producer(topic)
        for tag, price in ("Aa", 5), ("BB", 50), ("C", 500):  # the first two tags have one hash
            producer.send(message(topic, tag, tag=tag, properties={"price": str(price)}))
        for expression, want in (
            (FilterExpression("Aa || C"), ["Aa", "C"]),
            (FilterExpression("price > 10 AND TAGS <> 'C'", FilterType.SQL), ["BB"]),
        ):
            consumer = self.simple(topic, expression=expression)
            self.assertCountEqual(bodies(self.receive(consumer, len(want))), want)
            self.assert_drained(consumer)
