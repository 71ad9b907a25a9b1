package compat;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Half messages, their outcomes and the broker's checks. */
@Feature
class TransactionTest extends Scenario {
    /** How long after its birth each message was first asked about, in milliseconds, by body. */
    private final Map<String, Long> checked = new ConcurrentHashMap<>();

    @BeforeEach
    void createOneQueue() throws Exception {
        createTopic(1);
    }

    @Test
    void commitDeliversAndRollbackDoesNot() throws Exception {
        TransactionMQProducer producer = clients.newTransactionProducer(group, message -> UNKNOW);
        Message message = tagged("paid", "committed");
        message.putUserProperty("amount", "7");

        Shim.transact(producer, message("rolled back"), ROLLBACK_MESSAGE);
        Shim.transact(producer, message("undecided"), UNKNOW);
        SendResult result = Shim.transact(producer, message, COMMIT_MESSAGE);

        MessageExt got = read(0, 1).get(0);
        assertEquals(List.of("committed", "paid", "7", result.getMsgId()),
                List.of(body(got), got.getTags(), got.getUserProperty("amount"), got.getMsgId()));
    }

    @Test
    void anotherProducerOfTheGroupIsAskedAboutTheUndecidedAlone() throws Exception {
        TransactionMQProducer sender = clients.newTransactionProducer(group, message -> UNKNOW);
        Shim.transact(sender, message("rolled back"), ROLLBACK_MESSAGE);
        Shim.transact(sender, message("committed"), COMMIT_MESSAGE);
        awaitEnd(0, 1);
        Shim.transact(sender, message("no"), UNKNOW);
        Shim.transact(sender, message("yes"), UNKNOW);
        sender.shutdown();

        Shim.transact(newChecker(), message("yes too"), UNKNOW);

        assertEquals(List.of("committed", "yes", "yes too"), sorted(bodies(read(0, 3))));
        Await.until(() -> assertEquals(Set.of("no", "yes", "yes too"), checked.keySet()));
    }

    @Test
    @ApogeeOnly("looks for undecided transactions only every 30 s")
    void firstCheckComesAfterSixSeconds() throws Exception {
        Shim.transact(newChecker(), message("yes"), UNKNOW);

        assertEquals(List.of("yes"), bodies(read(0, 1)));
        assertTrue(checked.get("yes") >= 6000 && checked.get("yes") < 12_000, checked::toString);
    }

    @Test
    void immunityTimePutsOffTheCheck() throws Exception {
        Message message = message("yes");
        message.putUserProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", "10");

        Shim.transact(newChecker(), message, UNKNOW);

        assertEquals(List.of("yes"), bodies(read(0, 1)));
        assertTrue(checked.get("yes") >= 10_000, checked::toString);
    }

    private TransactionMQProducer newChecker() throws Exception {
        return clients.newTransactionProducer(group, message -> {
            checked.putIfAbsent(body(message), System.currentTimeMillis() - message.getBornTimestamp());
            return body(message).startsWith("yes") ? COMMIT_MESSAGE : ROLLBACK_MESSAGE;
        });
    }
}
