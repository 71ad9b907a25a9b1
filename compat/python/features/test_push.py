from rocketmq import FilterExpression, PushConsumer
from rocketmq.grpc_protocol import FilterType

from support import CONFIG, Inbox, Scenario, bodies, message, numbered


class Push(Scenario):
    def test_several_topics_each_with_its_filter(self):
        tagged, priced, inbox = self.topic(), self.topic(), Inbox()
        subscriptions = {tagged: FilterExpression("odd"), priced: FilterExpression("n >= 30", FilterType.SQL)}
        self.start(PushConsumer(CONFIG, self.group(), inbox, subscriptions))
        producer = self.producer(tagged, priced)
        for n in range(40):
            producer.send(message(tagged, f"t{n}", tag="odd" if n % 2 else "even"))
            producer.send(message(priced, f"p{n}", properties={"n": str(n)}))
        self.assertCountEqual(bodies(inbox.wait(30)), numbered("t", 40)[1::2] + numbered("p", 40)[30:])

    def test_a_failure_is_retried_later_and_then_is_a_dead_letter(self):
        topic, group, inbox = self.topic(), self.group(retryMaxTimes=2), Inbox(fails=lambda m: True)
        self.push(topic, inbox, group)
        receipt = self.producer(topic).send(message(topic, "poison", tag="t", properties={"colour": "red"}))
        [dead] = self.receive(self.dead_letters(group), 1)
        self.assertEqual((dead.message_id, dead.body, dead.tag, dead.properties["colour"]), (receipt.message_id, b"poison", "t", "red"))
        self.assertEqual([(m.topic, m.delivery_attempt) for m in inbox.messages], [(topic, 1), (topic, 2), (topic, 3)])
        self.assertGreater(inbox.times[1] - inbox.times[0], 0.9)
        self.assertGreater(inbox.times[2] - inbox.times[1], 4.9)

    def test_a_retry_that_succeeds_is_the_last(self):
        topic, group = self.topic(), self.group()
        inbox = Inbox(fails=lambda m: m.body == b"flaky" and m.delivery_attempt == 1)
        consumer, producer = self.push(topic, inbox, group), self.producer(topic)
        for body in "flaky", "sound":
            producer.send(message(topic, body))
        inbox.wait(3)
        consumer.shutdown()
        self.assert_drained(self.simple(topic, group))
        self.assertCountEqual(bodies(inbox.messages), ["flaky", "flaky", "sound"])
