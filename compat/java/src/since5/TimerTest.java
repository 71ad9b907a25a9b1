package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Delays to a time of the producer's choosing, and their recall. */
@Feature
class TimerTest extends Scenario {
    @BeforeEach
    void createOneQueue() throws Exception {
        createTopic(1);
        clients.producer().fetchPublishMessageQueues(topic);
    }

    @Test
    void eachWayOfAskingDelays() throws Exception {
        Message seconds = message("seconds");
        seconds.setDelayTimeSec(3);
        Message millis = message("millis");
        millis.setDelayTimeMs(3000);
        for (Message message : List.of(at(System.currentTimeMillis() + 4000, "time"), seconds, millis)) {
            send(message, 0);
        }

        List<MessageExt> got = read(0, 3);

        assertEquals(List.of("millis", "seconds", "time"), sorted(bodies(got)));
        for (MessageExt message : got) { // RocketMQ rounds down to the second
            assertTrue(message.getStoreTimestamp() - message.getBornTimestamp() >= 2000, message::toString);
        }
    }

    @Test
    void timeInThePastMeansNow() throws Exception {
        send(at(System.currentTimeMillis() - 60_000, "past"), 0);
        send(message("plain"), 0);

        assertEquals(List.of("past", "plain"), bodies(read(0, 2)));
    }

    @Test
    @ApogeeOnly("rounds down to the second, so a timer may fire early and out of turn")
    void timersFireInDueOrderAndNeverEarly() throws Exception {
        Map<String, Long> arrivals = new ConcurrentHashMap<>();
        Inbox inbox = clients.subscribe(group, topic,
                Inbox.handling(message -> arrivals.put(body(message), System.currentTimeMillis()) == null));
        long first = System.currentTimeMillis() + 8000;
        for (int i = 0; i < 20; i++) {
            int turn = i * 7 % 20;
            send(at(first + turn * 37, "m" + turn), 0);
        }

        Await.until(() -> assertEquals(numbered("m", 20), inbox.bodies()));
        for (int turn = 0; turn < 20; turn++) {
            long late = arrivals.get("m" + turn) - (first + turn * 37);
            assertTrue(late >= 0 && late < Await.PROMPTLY.toMillis(), "m" + turn + " was " + late + " ms late");
        }
    }

    @Test
    void timerBeyondTheLimitIsRefusedAndNotDelivered() throws Exception {
        assertEquals(13, assertThrows(MQBrokerException.class,
                () -> send(after(Duration.ofDays(401), "too far"), 0)).getResponseCode());

        send(after(Duration.ofSeconds(2), "near"), 0);
        assertEquals(List.of("near"), bodies(read(0, 1)));
    }

    @Test
    @ApogeeOnly("refuses delays beyond 3 days")
    void timerOfAYearIsHeld() throws Exception {
        send(after(Duration.ofDays(365), "next year"), 0);
        send(after(Duration.ofSeconds(1), "near"), 0);

        assertEquals(List.of("near"), bodies(read(0, 1)));
    }

    @Test
    void recalledTimerNeverFires() throws Exception {
        SendResult recalled = send(after(Duration.ofSeconds(8), "recalled"), 0);
        SendResult kept = send(after(Duration.ofSeconds(10), "kept"), 0);

        assertEquals(recalled.getMsgId(), clients.producer().recallMessage(topic, recalled.getRecallHandle()));

        assertEquals(List.of("kept"), bodies(read(0, 1)));
        Await.nextSecond();
        assertEquals(604, assertThrows(MQBrokerException.class,
                () -> clients.producer().recallMessage(topic, kept.getRecallHandle())).getResponseCode());
    }

    private Message at(long time, String body) {
        Message message = message(body);
        message.setDeliverTimeMs(time);
        return message;
    }

    private Message after(Duration delay, String body) {
        return at(System.currentTimeMillis() + delay.toMillis(), body);
    }
}
