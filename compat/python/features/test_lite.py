from rocketmq import LitePushConsumer, LiteSimpleConsumer

from support import CONFIG, PATIENCE, Inbox, Scenario, apogee_only, bodies, message, numbered


@apogee_only("needs lite topics turned on, and the group bound to its topic")
class Lite(Scenario):
    def fill(self, topic, names, count):
        producer = self.producer(topic)
        for n in range(count):
            for name in names:
                producer.send(message(topic, f"{name}{n}", lite_topic=name))

    def test_each_push_consumer_gets_its_own_in_order(self):
        topic, group, inboxes = self.topic(), self.group(), {"a": Inbox(), "b": Inbox()}
        for name, inbox in inboxes.items():
            self.start(LitePushConsumer(CONFIG, group, topic, inbox)).subscribe_lite(name)
        self.fill(topic, "abc", 30)
        for name, inbox in inboxes.items():
            self.assertEqual([(m.lite_topic, m.body.decode()) for m in inbox.wait(30)], [(name, body) for body in numbered(name, 30)])

    def test_a_failure_is_retried_before_what_follows(self):
        topic = self.topic()
        inbox = Inbox(fails=lambda m: bodies(inbox.messages) == ["a0"])
        self.fill(topic, "a", 3)
        self.start(LitePushConsumer(CONFIG, self.group(), topic, inbox)).subscribe_lite("a")
        self.assertEqual(bodies(inbox.wait(4)), ["a0", "a0", "a1", "a2"])

    def test_a_simple_consumer_subscribes_and_unsubscribes(self):
        topic = self.topic()
        consumer = self.start(LiteSimpleConsumer(topic, CONFIG, self.group(), await_duration=5))
        # Until its settings come, which startup does not wait for, the SDK takes its quota to be 0.
        self.assertTrue(consumer._init_settings_event.wait(PATIENCE))
        for name in "ab":
            consumer.subscribe_lite(name)
        self.fill(topic, "abc", 3)
        self.assert_in_order(self.receive(consumer, 6), 3, key=lambda m: m.lite_topic)
        consumer.unsubscribe_lite("a")
        self.fill(topic, "ab", 1)
        self.assertEqual(bodies(self.receive(consumer, 1)), ["b0"])
        self.assert_drained(consumer)
