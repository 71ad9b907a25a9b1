"""The Python SDK, driven as apps_test.go describes."""

import os
import sys

from rocketmq import (ClientConfiguration, ConsumeResult, Credentials, FilterExpression, Message,
                      MessageListener, Producer, PushConsumer)

producers = {}


def say(line):
    os.write(1, (line.replace("\n", " ") + "\n").encode())  # in one piece, whatever the thread


class Listener(MessageListener):
    def consume(self, m):
        say("got " + m.body.decode())
        return ConsumeResult.SUCCESS


def obey(verb, address, tls, user, password, topic, group, body):
    config, tls = ClientConfiguration(address, Credentials(user, password), request_timeout=20), tls == "true"
    if verb == "consume":
        PushConsumer(config, group, Listener(), {topic: FilterExpression()}, tls_enable=tls).startup()
        return
    login = address, user, password
    if login not in producers:
        producer = Producer(config, [topic], tls_enable=tls)
        producer.startup()
        producers[login] = producer
    m = Message()
    m.topic, m.body = topic, body.encode()
    producers[login].send(m)


for line in sys.stdin:
    try:
        obey(*line.split())
        say("done")
    except Exception as e:
        say(f"failed {type(e).__name__} {e}")
os._exit(0)
