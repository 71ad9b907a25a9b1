package compat;

import java.util.List;
import java.util.UUID;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Function;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Starts stock clients, each with connections of its own, and shuts them down together. */
@SuppressWarnings("deprecation")
final class Clients {
    private static final int TIMEOUT_MILLIS = 20_000;

    /** The requests that the producers and consumers have sent. */
    final Traffic traffic = new Traffic();

    private final List<Runnable> shutdowns = new CopyOnWriteArrayList<>();
    private final List<DefaultMQPushConsumer> pushConsumers = new CopyOnWriteArrayList<>();
    private DefaultMQAdminExt admin;
    private DefaultMQProducer producer;
    private DefaultMQPullConsumer reader;

    static String unique(String prefix) {
        return prefix + "-" + UUID.randomUUID().toString().substring(0, 13);
    }

    synchronized DefaultMQAdminExt admin() throws MQClientException {
        if (admin == null) {
            admin = new DefaultMQAdminExt(TIMEOUT_MILLIS);
            adopt(admin, admin::shutdown).start();
        }
        return admin;
    }

    /** A producer with default settings. */
    synchronized DefaultMQProducer producer() throws MQClientException {
        if (producer == null) {
            producer = newProducer(defaults -> {});
        }
        return producer;
    }

    /** A pull consumer in a group of its own. */
    synchronized DefaultMQPullConsumer reader() throws MQClientException {
        if (reader == null) {
            reader = newPullConsumer(unique("reader"));
        }
        return reader;
    }

    DefaultMQProducer newProducer(Consumer<DefaultMQProducer> configure) throws MQClientException {
        DefaultMQProducer client = new DefaultMQProducer(unique("producer"), traffic);
        client.setSendMsgTimeout(TIMEOUT_MILLIS);
        configure.accept(adopt(client, client::shutdown));
        client.start();
        return client;
    }

    DefaultMQPullConsumer newPullConsumer(String group) throws MQClientException {
        DefaultMQPullConsumer client = new DefaultMQPullConsumer(group, traffic);
        adopt(client, client::shutdown).start();
        return client;
    }

    /** Starts a transaction producer that answers the broker's checks as told. */
    TransactionMQProducer newTransactionProducer(String group, Function<MessageExt, LocalTransactionState> check)
            throws MQClientException {
        TransactionMQProducer client = new TransactionMQProducer(group, traffic);
        client.setSendMsgTimeout(TIMEOUT_MILLIS);
        client.setHeartbeatBrokerInterval(1000); // the broker can ask only a producer that it has heard from
        Shim.answerChecks(client, check);
        adopt(client, client::shutdown).start();
        return client;
    }

    /** Starts a push consumer and returns what it receives. */
    Inbox subscribe(String group, String topic, String tags, Consumer<DefaultMQPushConsumer> configure)
            throws MQClientException {
        DefaultMQPushConsumer client = new DefaultMQPushConsumer(group, traffic, new AllocateMessageQueueAveragely());
        Inbox inbox = new Inbox(client);
        client.subscribe(topic, tags);
        client.registerMessageListener(inbox);
        // One thread keeps each queue in order, so a message's arrival proves that no earlier one is on its way.
        client.setConsumeThreadMin(1);
        client.setConsumeThreadMax(1);
        // From LAST, a consumer of an empty queue can skip what is sent while it starts.
        client.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        configure.accept(adopt(client, client::shutdown));
        client.start();
        pushConsumers.add(client);
        return inbox;
    }

    Inbox subscribe(String group, String topic) throws MQClientException {
        return subscribe(group, topic, "*", defaults -> {});
    }

    Inbox subscribe(String group, String topic, Consumer<DefaultMQPushConsumer> configure) throws MQClientException {
        return subscribe(group, topic, "*", configure);
    }

    /** Has the push consumers commit now. Their timers would first do so 10 s after they started. */
    void commitOffsets() {
        pushConsumers.forEach(client -> client.getDefaultMQPushConsumerImpl().persistConsumerOffset());
    }

    /** Points a client that has not started at the server, and has it shut down with the rest. */
    <T extends ClientConfig> T adopt(T client, Runnable shutdown) {
        client.setNamesrvAddr(Server.NAMESRV);
        client.setInstanceName(unique("client"));
        onShutdown(shutdown);
        return client;
    }

    void onShutdown(Runnable shutdown) {
        shutdowns.add(shutdown);
    }

    /** Shuts every client down and waits for that. Later calls start new ones. */
    void shutDown() throws InterruptedException {
        for (Thread thread : beginShutdown()) {
            thread.join();
        }
    }

    /** Shuts the clients down side by side, since each 5.x client takes 3 s over it. */
    synchronized List<Thread> beginShutdown() {
        List<Thread> threads = shutdowns.stream().map(Thread::new).toList();
        threads.forEach(Thread::start);
        shutdowns.clear();
        pushConsumers.clear();
        admin = null;
        producer = null;
        reader = null;
        return threads;
    }
}
