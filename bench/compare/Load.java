import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/**
 * Puts load on a server through the stock SDK, with TLS. It reads one order from each line of its
 * input, and answers each with "done" and any numbers. Any failure ends it.
 */
public final class Load {
    private static final int BATCH = 32;
    private static final int IN_FLIGHT = 64;
    private static final int RECEIVERS = 4;
    private static final String KEY = "order-";
    private static final Duration LEASE = Duration.ofHours(1);
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();

    private final ClientConfiguration configuration;
    private final Producer producer;
    private final Map<String, SimpleConsumer> consumers = new HashMap<>();
    /** The ids of the messages that have been sent and not received. */
    private final Set<String> owed = ConcurrentHashMap.newKeySet();
    /** For each message group, the number in the key that was last received. */
    private final Map<String, Long> reached = new ConcurrentHashMap<>();
    private final AtomicReference<Throwable> failure = new AtomicReference<>();
    private final Random random = new Random(1);
    private long keys;

    private Load(String endpoint) throws ClientException {
        configuration = ClientConfiguration.newBuilder().setEndpoints(endpoint).setRequestTimeout(Duration.ofSeconds(30)).build();
        producer = SDK.newProducerBuilder().setClientConfiguration(configuration).setMaxAttempts(1).build();
    }

    public static void main(String[] args) {
        try {
            Load load = new Load(args[0]);
            BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = orders.readLine()) != null; ) {
                System.out.println("done " + load.obey(line.split(" ")));
            }
            Runtime.getRuntime().halt(0);
        } catch (Throwable e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private String obey(String[] order) throws Throwable {
        String topic = order[1];
        int count = Integer.parseInt(order[2]);
        String answer = "";
        switch (order[0]) {
            case "join" -> consumer(topic).receive(1, LEASE);
            case "send" -> send(topic, count, Integer.parseInt(order[3]));
            case "send-fifo" -> sendInOrder(topic, count, Integer.parseInt(order[3]));
            case "consume" -> receive(topic, count, true);
            case "lease" -> receive(topic, count, false);
            case "lapse" -> answer = lapse(topic, count);
            default -> throw new IllegalArgumentException(order[0]);
        }
        if (failure.get() != null) {
            throw failure.get();
        }
        return answer;
    }

    /** Each topic has a group of its own name. */
    private SimpleConsumer consumer(String topic) throws ClientException {
        if (!consumers.containsKey(topic)) {
            consumers.put(topic, SDK.newSimpleConsumerBuilder().setClientConfiguration(configuration).setConsumerGroup(topic)
                .setAwaitDuration(Duration.ofSeconds(5)).setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL)).build());
        }
        return consumers.get(topic);
    }

    private byte[] noise(int bytes) {
        byte[] body = new byte[bytes];
        random.nextBytes(body);
        return body;
    }

    private MessageBuilder message(String topic, byte[] body) {
        return SDK.newMessageBuilder().setTopic(topic).setTag("paid").setKeys(KEY + keys++).setBody(body);
    }

    private void post(MessageBuilder m, Semaphore room) throws InterruptedException {
        room.acquire();
        settle(producer.sendAsync(m.build()).thenAccept(receipt -> owed.add(receipt.getMessageId().toString())), room::release);
    }

    private void send(String topic, int count, int bytes) throws InterruptedException {
        byte[] body = noise(bytes);
        Semaphore room = new Semaphore(IN_FLIGHT);
        for (int i = 0; i < count && failure.get() == null; i++) {
            post(message(topic, body), room);
        }
        room.acquire(IN_FLIGHT);
    }

    /** Has one send in flight for each message group. */
    private void sendInOrder(String topic, int count, int bytes) throws InterruptedException {
        byte[] body = noise(bytes);
        List<Semaphore> turns = Stream.generate(() -> new Semaphore(1)).limit(IN_FLIGHT).toList();
        for (int i = 0; i < count && failure.get() == null; i++) {
            post(message(topic, body).setMessageGroup("customer-" + i % IN_FLIGHT), turns.get(i % IN_FLIGHT));
        }
        for (Semaphore turn : turns) {
            turn.acquire();
        }
    }

    private void settle(CompletableFuture<?> call, Runnable then) {
        call.whenComplete((result, error) -> {
            failure.compareAndSet(null, error);
            then.run();
        });
    }

    /** Takes a backlog, with several receives going at once. Each message must come exactly once. */
    private void receive(String topic, int count, boolean acknowledge) throws Exception {
        SimpleConsumer consumer = consumer(topic);
        Semaphore unclaimed = new Semaphore(count);
        CountDownLatch finished = new CountDownLatch(RECEIVERS);
        for (int i = 0; i < RECEIVERS; i++) {
            settle(CompletableFuture.runAsync(() -> {
                // No receive asks for more than is left, so none waits at the end.
                for (int wanted; (wanted = claim(unclaimed)) > 0; ) {
                    while (wanted > 0) {
                        wanted -= take(consumer, wanted, acknowledge);
                    }
                }
            }, task -> new Thread(task).start()), finished::countDown);
        }
        finished.await();
    }

    private static int claim(Semaphore unclaimed) {
        return unclaimed.tryAcquire(BATCH) ? BATCH : unclaimed.drainPermits();
    }

    private int take(SimpleConsumer consumer, int wanted, boolean acknowledge) {
        List<MessageView> batch = List.of();
        for (int tries = 0; batch.isEmpty(); tries++) { // other receivers may hold all of a FIFO topic
            if (tries == 6) {
                throw new IllegalStateException(owed.size() + " messages that were sent have not come");
            }
            batch = consumer.receiveAsync(wanted, LEASE).join();
        }
        List<CompletableFuture<Void>> acks = new ArrayList<>();
        for (MessageView m : batch) {
            if (!owed.remove(m.getMessageId().toString())) {
                throw new IllegalStateException("message " + m.getMessageId() + " came twice, or was never sent");
            }
            m.getMessageGroup().ifPresent(group -> checkOrder(group, m));
            if (acknowledge) {
                acks.add(consumer.ackAsync(m));
            }
        }
        acks.forEach(CompletableFuture::join);
        return batch.size();
    }

    private void checkOrder(String group, MessageView m) {
        long number = Long.parseLong(m.getKeys().iterator().next().substring(KEY.length()));
        Long before = reached.put(group, number);
        if (before != null && before > number) {
            throw new IllegalStateException("in " + group + ", message " + number + " came after " + before);
        }
    }

    /** Returns how many milliseconds after each lease's end a waiting receive had the message. */
    private String lapse(String topic, int count) throws Exception {
        SimpleConsumer consumer = consumer(topic);
        StringBuilder lateness = new StringBuilder();
        for (int i = 0; i < count; i++) {
            send(topic, 1, 1024);
            MessageView m = consumer.receive(1, LEASE).get(0);
            Duration left = Duration.ofMillis(100 + random.nextInt(100));
            // The lease is counted from before the request, so its way there counts as lateness.
            long end = System.nanoTime() + left.toNanos();
            consumer.changeInvisibleDuration(m, left);
            List<MessageView> again = List.of();
            while (again.isEmpty() && System.nanoTime() - end < TimeUnit.SECONDS.toNanos(30)) {
                again = consumer.receive(1, LEASE);
            }
            lateness.append((System.nanoTime() - end) / 1e6).append(' ');
            consumer.ack(again.get(0));
        }
        return lateness.toString();
    }
}
