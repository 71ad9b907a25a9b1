package compat;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** What is under way when the server gets SIGKILL: delays, transactions and queue locks. */
@Restarts
@SuppressWarnings("deprecation")
class PendingCrashTest extends Scenario {
    @BeforeEach
    void createOneQueue() throws Exception {
        createTopic(1);
    }

    @Test
    @ApogeeOnly("saves its place among delayed messages every 10 s, so a crash delivers some again")
    void delaysAndTransactionsAreSettledOnce() throws Exception {
        TransactionMQProducer sender = clients.newTransactionProducer(group, message -> UNKNOW);
        Shim.transact(sender, message("rolled back"), ROLLBACK_MESSAGE);
        Shim.transact(sender, message("committed"), COMMIT_MESSAGE);
        send(delayed(1, "fired"), 0);
        awaitEnd(0, 2);
        Shim.transact(sender, message("undecided"), UNKNOW);
        send(delayed(2, "held"), 0);

        Server.kill();
        clients.shutDown();
        Server.start();

        // It commits whatever it is asked about, so a forgotten outcome would show.
        Shim.transact(clients.newTransactionProducer(group, message -> COMMIT_MESSAGE), message("later"), UNKNOW);
        assertEquals(List.of("committed", "fired", "held", "later", "undecided"), sorted(bodies(read(0, 5))));
    }

    @Test
    @ApogeeOnly("keeps locks in memory, so after a restart a second member gets the queue")
    void lockStaysWithItsOwner() throws Exception {
        Inbox owner = claim();
        owner.awaitExactly(sendNumbered("before", 3, 1));
        awaitCommitted(3);

        Server.kill();
        Server.start();

        Inbox rival = claim();
        assertFalse(lock(rival));
        Await.until(() -> assertTrue(lock(owner)));
        owner.consumer.shutdown();
        Await.until(() -> assertEquals(3, clients.producer().maxOffset(queue(0))));
        rival.awaitExactly(sendNumbered("after", 3, 1));
    }

    /** Starts an orderly consumer that wants the queue whoever else is in the group. */
    private Inbox claim() throws Exception {
        AllocateMessageQueueAveragely all = new AllocateMessageQueueAveragely() {
            @Override
            public List<MessageQueue> allocate(String group, String id, List<MessageQueue> queues, List<String> ids) {
                return queues;
            }
        };
        return clients.subscribe(group, topic,
                Inbox.orderly(message -> true).andThen(consumer -> consumer.setAllocateMessageQueueStrategy(all)));
    }

    private boolean lock(Inbox member) {
        return member.consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().lock(queue(0));
    }
}
