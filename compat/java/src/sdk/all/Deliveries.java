package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Collection;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A push consumer's listener, which records every call. A message fails unless the handler takes it. */
class Deliveries implements MessageListener {
    /** The SDK changes a view's attempt when it retries by itself, so it is noted here. */
    record Delivery(MessageView message, String text, int attempt, long at) {}

    interface Handler {
        boolean take(MessageView message) throws InterruptedException;
    }

    private final List<Delivery> calls = new CopyOnWriteArrayList<>();
    private final Handler handler;

    Deliveries() {
        this(message -> true);
    }

    Deliveries(Handler handler) {
        this.handler = handler;
    }

    @Override
    public ConsumeResult consume(MessageView message) {
        calls.add(new Delivery(message, SdkScenario.text(message), message.getDeliveryAttempt(), System.currentTimeMillis()));
        try {
            return handler.take(message) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
        } catch (InterruptedException e) {
            return ConsumeResult.FAILURE;
        }
    }

    /** The calls for bodies that begin so, in order. */
    List<Delivery> of(String prefix) {
        return calls.stream().filter(call -> call.text().startsWith(prefix)).toList();
    }

    List<String> texts(String prefix) {
        return of(prefix).stream().map(Delivery::text).toList();
    }

    List<Integer> attempts(String prefix) {
        return of(prefix).stream().map(Delivery::attempt).toList();
    }

    /** Waits for these bodies, in any order, and requires that nothing else came and nothing twice. */
    void awaitExactly(Collection<String> want) throws InterruptedException {
        Await.until(() -> assertEquals(Scenario.sorted(want), Scenario.sorted(texts(""))));
    }

    void awaitInOrder(String prefix, List<String> want) throws InterruptedException {
        Await.until(() -> assertEquals(want, texts(prefix)));
    }
}
