from concurrent.futures import ThreadPoolExecutor

from grpc import RpcError
from rocketmq.v5.exception import ClientException

from support import LONG_LEASE, Inbox, Scenario, bodies, control, message, numbered, until

KEYS = "abcdefghijkl"  # in a cluster, one for each queue of each broker group


def persist(call):
    """Repeats a call until it succeeds, as a program must while its broker is away."""
    outcome = []

    def attempt():
        try:
            outcome[:] = [call()]
            return True
        except (ClientException, RpcError) as e:
            outcome[:] = [e]
            return False

    until(attempt, lambda: outcome)
    return outcome[0]


class Outage(Scenario):
    def test_the_same_clients_carry_on(self):
        pushed, leased, streamed, inbox = self.topic(), self.topic(), self.topic(), Inbox()
        producer, holder, reader = self.producer(pushed, leased, streamed), self.simple(leased), self.simple(streamed)
        self.push(pushed, inbox)
        for key in KEYS:
            producer.send(message(pushed, key + "0", message_group=key))
            for body in numbered(key, 2):
                producer.send(message(leased, body, message_group=key))
        inbox.wait(len(KEYS))
        held = self.receive(holder, len(KEYS), ack=False)

        # Sends go on through the outage, and for a while after it.
        sent = []

        def send_next():
            persist(lambda: producer.send(message(streamed, str(len(sent)))))
            sent.append(str(len(sent)))

        with ThreadPoolExecutor() as background:
            send_next()
            outage = background.submit(control, "outage")
            while not outage.done():
                send_next()
            outage.result()
        for _ in range(20):
            send_next()

        for key in KEYS:
            persist(lambda: producer.send(message(pushed, key + "1", message_group=key)))
        self.assert_in_order(inbox.wait(2 * len(KEYS)), 2)

        # Leases have survived: they still hold back what follows, and can be acknowledged.
        self.assertEqual(persist(lambda: holder.receive(32, LONG_LEASE)), [])
        for m in held:
            persist(lambda: holder.ack(m))
        self.assert_in_order(held + self.receive(holder, len(KEYS)), 2)

        # A send that the program repeats has a new id, so it may be stored twice.
        got = set()

        def read():
            got.update(bodies(persist(lambda: reader.receive(32, LONG_LEASE))))
            return got == set(sent)

        until(read, lambda: f"missing {set(sent) - got}")
