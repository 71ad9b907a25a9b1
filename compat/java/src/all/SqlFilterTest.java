package compat;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Push consumers that filter by SQL92. */
@Feature
class SqlFilterTest extends Scenario {
    @BeforeEach
    void createOneQueue() throws Exception {
        createTopic(1);
    }

    @Test
    void receivesOnlyWhatMatches() throws Exception {
        sendOrder("paid", "5");
        sendOrder("paid", "50");
        Inbox inbox = subscribe("TAGS IN ('paid', '订单') AND amount BETWEEN 10 AND 100");

        send(tagged("paid", "no amount"), 0);
        sendOrder("other", "60");
        sendOrder("paid", "many");
        sendOrder("paid", "500");
        sendOrder("订单", "100");

        inbox.awaitExactly(List.of("50", "100"));
    }

    @Test
    void badExpressionFailsTheStart() {
        assertEquals(23, assertThrows(MQClientException.class, () -> subscribe("amount >")).getResponseCode());
    }

    @Test
    @ApogeeOnly("words the error otherwise")
    void errorPointsAtThePlace() {
        String error = assertThrows(MQClientException.class, () -> subscribe("amount != 5")).getErrorMessage();

        assertTrue(error.contains("column 8") && error.contains("<>"), error);
    }

    private void sendOrder(String tag, String amount) throws Exception {
        Message message = tagged(tag, amount);
        message.putUserProperty("amount", amount);
        send(message, 0);
    }

    private Inbox subscribe(String expression) throws Exception {
        return clients.subscribe(group, topic,
                consumer -> assertDoesNotThrow(() -> consumer.subscribe(topic, MessageSelector.bySql(expression))));
    }
}
