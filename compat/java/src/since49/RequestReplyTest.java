package compat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;

/** A producer that waits for a consumer's answer. */
@Feature
class RequestReplyTest extends Scenario {
    @Test
    void eachRequesterGetsTheReplyToItsOwnRequest() throws Exception {
        createTopic(1);
        DefaultMQProducer replier = clients.newProducer(defaults -> {});
        clients.subscribe(group, topic, Inbox.handling(request -> assertDoesNotThrow(() -> replier.send(
                MessageUtil.createReplyMessage(request, ("re: " + body(request)).getBytes(UTF_8)))) != null));
        long patience = Await.PATIENCE.toMillis();
        CompletableFuture<Message> async = new CompletableFuture<>();

        clients.newProducer(defaults -> {}).request(message("async"), new RequestCallback() {
            @Override
            public void onSuccess(Message reply) {
                if (reply != null) { // some versions also call this when the request has been sent
                    async.complete(reply);
                }
            }

            @Override
            public void onException(Throwable failure) {
                async.completeExceptionally(failure);
            }
        }, patience);

        assertEquals("re: sync", body(clients.producer().request(message("sync"), patience)));
        assertEquals("re: async", body(async.get(patience, TimeUnit.MILLISECONDS)));
    }
}
