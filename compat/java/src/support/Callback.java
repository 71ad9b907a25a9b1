package compat;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;

/** The outcome of an asynchronous send. */
final class Callback implements SendCallback {
    private final CompletableFuture<SendResult> outcome = new CompletableFuture<>();

    @Override
    public void onSuccess(SendResult result) {
        outcome.complete(result);
    }

    @Override
    public void onException(Throwable failure) {
        outcome.completeExceptionally(failure);
    }

    SendResult await() throws Exception {
        return outcome.get(Await.PATIENCE.toSeconds(), TimeUnit.SECONDS);
    }
}
