from rocketmq import TransactionChecker, TransactionResolution

from support import APOGEE, Scenario, bodies, message, until


class Ledger(TransactionChecker):
    """Commits what is paid for."""

    def __init__(self):
        self.asked = []

    def check(self, m):
        self.asked.append(m)
        return TransactionResolution.COMMIT if m.body == b"paid" else TransactionResolution.ROLLBACK


class Undecided(TransactionChecker):
    def check(self, m):
        return TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED


def begin(producer, topic, body):
    transaction = producer.begin_transaction()
    producer.send(message(topic, body, properties={"order": "7"}), transaction)
    return transaction


class Transactions(Scenario):
    def test_only_a_commit_delivers(self):
        topic = self.topic("TRANSACTION")
        producer, consumer = self.producer(topic, checker=Ledger()), self.simple(topic)
        begin(producer, topic, "declined").rollback()
        begin(producer, topic, "paid").commit()
        self.assertEqual(bodies(self.receive(consumer, 1)), ["paid"])
        self.assert_drained(consumer)

    def test_another_producer_decides_what_one_has_left(self):
        topic, ledger = self.topic("TRANSACTION"), Ledger()
        consumer, leaver = self.simple(topic), self.producer(topic, checker=Undecided())
        for body in "declined", "paid":
            begin(leaver, topic, body)
        leaver.shutdown()
        self.producer(topic, checker=ledger)
        self.assertEqual(bodies(self.receive(consumer, 1)), ["paid"])
        until(lambda: set(bodies(ledger.asked)) == {"declined", "paid"}, lambda: bodies(ledger.asked))
        self.assertEqual({(m.topic, m.properties["order"]) for m in ledger.asked}, {(topic, "7")})
        if APOGEE:  # RocketMQ can deliver a recovered message twice
            self.assert_drained(consumer)
