"""What scenarios share. Each gets topics, groups and clients of its own."""

import http.client
import itertools
import json
import os
import time
import unittest

from rocketmq import (ClientConfiguration, ConsumeResult, Credentials, FilterExpression, Message,
                      MessageListener, Producer, PushConsumer, SimpleConsumer)

APOGEE = os.environ["COMPAT_SERVER"] == "apogee"
PATIENCE = 60  # seconds, for a wait whose length is not what the scenario is about
SHORTEST_LEASE = 10
LONG_LEASE = 600
# At the default of 3 s, a busy machine would make the SDK send again.
CONFIG = ClientConfiguration(os.environ["COMPAT_ENDPOINT"], Credentials(), request_timeout=30)

_serial = itertools.count()


def apogee_only(rocketmq_does):
    return unittest.skipUnless(APOGEE, "RocketMQ " + rocketmq_does)


def control(action, **fields):
    """Has the Go runner do what the SDK cannot."""
    connection = http.client.HTTPConnection(os.environ["COMPAT_CONTROL"])
    try:
        connection.request("POST", "/", json.dumps({"action": action, **fields}))
        response = connection.getresponse()
        assert response.status == 200, response.read()
    finally:
        connection.close()


def message(topic, body, **fields):
    m = Message()
    m.topic, m.body = topic, body if isinstance(body, bytes) else body.encode()
    for name, value in fields.pop("properties", {}).items():
        m.add_property(name, value)
    for key in fields.pop("keys", []):
        m.keys = key  # it adds one
    for name, value in fields.items():
        setattr(m, name, value)
    return m


def bodies(messages):
    return [m.body.decode() for m in messages]


def numbered(prefix, count):
    return [f"{prefix}{i}" for i in range(count)]


def until(condition, describe):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"after {PATIENCE} s: {describe()}"
        time.sleep(0.05)


class Inbox(MessageListener):
    """Keeps what a push consumer is given, and when, and fails what `fails` picks."""

    def __init__(self, fails=lambda m: False):
        self.messages, self.times, self.fails = [], [], fails

    def consume(self, m):
        self.times.append(time.monotonic())
        self.messages.append(m)
        return ConsumeResult.FAILURE if self.fails(m) else ConsumeResult.SUCCESS

    def wait(self, count):
        until(lambda: len(self.messages) >= count, lambda: f"want {count}, have {bodies(self.messages)}")
        return list(self.messages)


class Scenario(unittest.TestCase):
    def topic(self, kind="NORMAL", declare=False, name=None):
        """Names a topic. Unless told to declare it, it leaves Apogee to create one with no type."""
        name = name or f"topic-{next(_serial)}"
        if declare or not APOGEE:
            control("topic", name=name, type=kind)
        return name

    def group(self, **settings):
        """Names a group, likewise."""
        name = f"group-{next(_serial)}"
        if settings or not APOGEE:
            control("group", name=name, settings=settings)
        return name

    def start(self, client):
        client.startup()
        self.addCleanup(lambda: client.is_running and client.shutdown())
        return client

    def producer(self, *topics, **options):
        return self.start(Producer(CONFIG, topics, **options))

    def simple(self, topic, group=None, expression=FilterExpression(), **options):
        subscription = {topic: expression}
        consumer = self.start(SimpleConsumer(CONFIG, group or self.group(), subscription, await_duration=5, **options))
        if not APOGEE:  # which refuses a receive that overtakes the client's settings
            consumer._init_settings_event.wait(PATIENCE)
        return consumer

    def push(self, topic, inbox, group=None, expression=FilterExpression(), **options):
        return self.start(PushConsumer(CONFIG, group or self.group(), inbox, {topic: expression}, **options))

    def dead_letters(self, group):
        return self.simple(self.topic(name="%DLQ%" + group))

    def receive(self, consumer, count, lease=LONG_LEASE, ack=True, batch=32):
        """Receives until it has that many messages, and fails if it gets more."""
        got = []

        def poll():
            for m in consumer.receive(batch, lease):
                got.append(m)
                if ack:
                    consumer.ack(m)
            return len(got) >= count

        until(poll, lambda: f"want {count}, have {[m.body[:40] for m in got]}")
        self.assertEqual(len(got), count, [m.body[:40] for m in got])
        return got

    def assert_drained(self, consumer):
        self.assertEqual(bodies(consumer.receive(32, LONG_LEASE)), [])

    def assert_in_order(self, messages, count, key=lambda m: m.message_group):
        """Checks that each key's bodies are that key followed by 0 to count - 1."""
        for name in {key(m) for m in messages}:
            self.assertEqual(bodies(m for m in messages if key(m) == name), numbered(name, count))
