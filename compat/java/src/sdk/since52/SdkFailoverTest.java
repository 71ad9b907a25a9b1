package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.util.List;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Isolated;

/** One node of three is killed, and stays down until the scenario has ended. */
@Tag("failover")
@Isolated
class SdkFailoverTest extends SdkOutage {
    private boolean killed;

    @Override
    void outage() throws IOException {
        Server.kill();
        killed = true;
    }

    @Test
    void clientsThatKnowSeveralNodesLeaveTheOneThatDies() throws Exception {
        settings.setEndpoints(System.getProperty("compat.victim") + ";" + Server.GRPC);
        SimpleConsumer consumer = simpleConsumer();
        publishNumbered("before", 20);
        List<MessageView> got = take(consumer, 20);

        outage();

        for (MessageView message : got) {
            Await.until(() -> consumer.ack(message));
        }
        assertEquals(sorted(publishNumbered("after", 20)), sorted(texts(take(consumer, 20))));
    }

    @AfterEach
    void restore() throws IOException {
        if (killed) {
            Server.start();
        }
    }
}
