from support import Inbox, Scenario, bodies, message


class TLS(Scenario):
    def test_clients_that_trust_the_certificate_share_the_port_with_cleartext(self):
        topic, inbox = self.topic(), Inbox()
        self.push(topic, inbox, tls_enable=True)
        self.producer(topic, tls_enable=True).send(message(topic, "secret"))
        self.assertEqual(bodies(inbox.wait(1)), ["secret"])
        for tls in True, False:
            self.assertEqual(bodies(self.receive(self.simple(topic, tls_enable=tls), 1)), ["secret"])
