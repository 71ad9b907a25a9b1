from support import Inbox, Scenario, apogee_only, bodies, message


class Order(Scenario):
    def fill(self, topic, keys, count):
        producer = self.producer(topic)
        for n in range(count):
            for key in keys:
                producer.send(message(topic, f"{key}{n}", message_group=key))

    def test_push_consumers_keep_each_message_group_in_order(self):
        topic, group, inbox = self.topic("FIFO", declare=True), self.group(consumeMessageOrderly=True), Inbox()
        for _ in range(2):
            self.push(topic, inbox, group)
        self.fill(topic, "abcde", 20)
        self.assert_in_order(inbox.wait(100), 20)

    @apogee_only("keeps order only for a group that is set to")
    def test_order_needs_nothing_set_up(self):
        topic, inbox = self.topic(), Inbox()
        self.fill(topic, "abc", 15)
        self.push(topic, inbox)
        self.assert_in_order(inbox.wait(45), 15)

    def test_a_failing_message_holds_its_followers_until_it_is_a_dead_letter(self):
        topic, group = self.topic("FIFO", declare=True), self.group(consumeMessageOrderly=True, retryMaxTimes=1)
        inbox = Inbox(fails=lambda m: m.body == b"a1")
        self.fill(topic, "a", 3)
        self.push(topic, inbox, group)
        self.assertEqual(bodies(inbox.wait(4)), ["a0", "a1", "a1", "a2"])
        self.assertEqual(bodies(self.receive(self.dead_letters(group), 1)), ["a1"])

    @apogee_only("holds up the whole queue, and does not take FIFO from the topic")
    def test_a_stalled_message_group_holds_up_only_itself(self):
        topic = self.topic("FIFO", declare=True)
        consumer = self.simple(topic)
        self.fill(topic, "a", 2)
        [head] = self.receive(consumer, 1, ack=False, batch=1)
        self.fill(topic, "bcdefghi", 1)  # two on each queue
        self.assertCountEqual(bodies(self.receive(consumer, 8)), [key + "0" for key in "bcdefghi"])
        consumer.ack(head)
        self.assertEqual(bodies([head] + self.receive(consumer, 1)), ["a0", "a1"])

    def test_the_highest_priority_comes_first(self):
        topic = self.topic("PRIORITY")
        producer = self.producer(topic)
        for priority in 1, 3, 0, 2:
            producer.send(message(topic, "m", priority=priority))
        self.assertEqual([m.priority for m in self.receive(self.simple(topic), 4, batch=1)], [3, 2, 1, 0])
