package compat;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;

/** A scenario with lite pull consumers, which commit only when told to. */
abstract class LitePullScenario extends Scenario {
    DefaultLitePullConsumer subscribe(String tags) throws Exception {
        DefaultLitePullConsumer consumer = newConsumer();
        consumer.subscribe(topic, tags);
        consumer.start();
        return consumer;
    }

    DefaultLitePullConsumer assign() throws Exception {
        DefaultLitePullConsumer consumer = newConsumer();
        consumer.start();
        consumer.assign(consumer.fetchMessageQueues(topic));
        return consumer;
    }

    DefaultLitePullConsumer newConsumer() {
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(group);
        consumer.setAutoCommit(false);
        return clients.adopt(consumer, consumer::shutdown);
    }

    static List<String> poll(DefaultLitePullConsumer consumer, int count, Duration limit) throws Exception {
        List<String> got = new ArrayList<>();
        Await.within(limit, () -> {
            got.addAll(bodies(consumer.poll(100)));
            assertTrue(got.size() >= count, "polled only " + got);
        });
        return got;
    }
}
