package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Timers and recalls across SIGKILL. */
@Restarts
class TimerCrashTest extends Scenario {
    @Test
    @ApogeeOnly("may fire a timer early, and again after a crash")
    void eachTimerFiresOnceInDueOrderAndARecallHolds() throws Exception {
        createTopic(1);
        long first = System.currentTimeMillis() + 4000;
        clients.producer().recallMessage(topic, send(at(first + 2000, "recalled"), 0).getRecallHandle());
        for (int i = 0; i < 100; i++) {
            send(at(first + i * 30, "m" + i), 0);
        }

        Await.until(() -> assertTrue(end(0) >= 10));
        Server.kill();
        Server.start();

        List<MessageExt> got = read(0, 100);
        assertEquals(numbered("m", 100), bodies(got));
        got.forEach(message -> assertTrue(message.getStoreTimestamp() >= message.getDeliverTimeMs(), message::toString));
    }

    private Message at(long time, String body) {
        Message message = message(body);
        message.setDeliverTimeMs(time);
        return message;
    }
}
