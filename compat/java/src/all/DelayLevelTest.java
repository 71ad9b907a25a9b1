package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Delays by numbered level. */
@Feature
class DelayLevelTest extends Scenario {
    @Test
    void eachLevelWaitsItsConfiguredTimeAndAHigherOneMeansTheLast() throws Exception {
        createTopic(2);
        Map<String, Integer> delays = Map.of("level 1", 1000, "level 2", 5000, "level 5", 1000, "level 99", 2000);
        Map<String, String> ids = new ConcurrentHashMap<>();
        for (int level : List.of(2, 99, 5, 1)) {
            ids.put("level " + level, send(delayed(level, "level " + level), 1).getMsgId());
        }

        for (MessageExt message : read(1, 4)) {
            long waited = message.getStoreTimestamp() - message.getBornTimestamp();
            assertTrue(waited >= delays.get(body(message)), body(message) + " waited " + waited + " ms");
            assertEquals(ids.remove(body(message)), message.getMsgId());
        }
        assertEquals(0, end(0));
    }

    @Test
    void plainMessageOvertakesDelayedOnesWhichKeepTheirOrder() throws Exception {
        createTopic(1);
        List<String> held = numbered("held", 5);
        Inbox inbox = clients.subscribe(group, topic);

        for (String body : held) {
            send(delayed(2, body), 0);
        }
        send(message("plain"), 0);

        Await.until(() -> assertEquals(concat(List.of("plain"), held), inbox.bodies()));
    }
}
