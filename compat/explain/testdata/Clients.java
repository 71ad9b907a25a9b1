import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.java.impl.Client;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * Stock clients at their default timers, which clients_test.go drives. It takes "NAME COMMAND..."
 * lines, runs each on a thread of its own, and answers "NAME ok RESULT" or "NAME failed WHY". A
 * handler prints "GROUP got BODY" for what it takes. It never returns from the body "block", and
 * fails at "poison" until its group is mended.
 */
public class Clients {
    private static final PrintStream TO_GO = System.out;
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();
    private static final ClientConfiguration ENDPOINT = ClientConfiguration.newBuilder()
            .setEndpoints(System.getProperty("compat.grpc")).enableSsl(false).setRequestTimeout(Duration.ofSeconds(20)).build();

    private static final Set<String> mended = ConcurrentHashMap.newKeySet();
    private static final Map<String, DefaultMQPushConsumer> consumers = new ConcurrentHashMap<>();
    private static final DefaultMQProducer producer = new DefaultMQProducer("shop");
    private static final DefaultMQAdminExt admin = new DefaultMQAdminExt(20_000);

    public static void main(String[] args) throws Exception {
        System.setOut(System.err); // clients print
        producer.setSendMsgTimeout(20_000);
        producer.start();
        admin.start();
        admin.examineBrokerClusterInfo(); // loading the classes in a crowd can outlast the client's fixed timeouts
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split(" ");
            new Thread(() -> {
                try {
                    TO_GO.println(words[0] + " ok " + run(words));
                } catch (Throwable e) {
                    TO_GO.println(words[0] + " failed " + (e + ": " + e.getCause()).replace('\n', ' '));
                }
            }).start();
        }
        Runtime.getRuntime().halt(0);
    }

    private static Object run(String[] w) throws Exception {
        switch (w[1]) {
            case "send": // TOPIC QUEUE BODY, which is also its tag
                Message message = new Message(w[2], w[4], w[4].getBytes(UTF_8));
                return producer.send(message, new MessageQueue(w[2], "broker-a", Integer.parseInt(w[3]))).getMsgId();
            case "mend": // GROUP
                return mended.add(w[2]);
            case "stop": // CLIENT
                consumers.get(w[2]).shutdown();
                return "";
            case "forget": // CLIENT, so that the next with its id gets connections of its own, as another process would
                MQClientManager.getInstance().removeClientFactory(w[2]);
                return "";
            case "lite-pull": // GROUP TOPIC TAGS INSTANCE, here and below
                return litePull(w[2], w[3], w[4], w[5]);
            case "grpc-push":
                return idOf(SDK.newPushConsumerBuilder().setClientConfiguration(ENDPOINT).setConsumerGroup(w[2])
                        .setSubscriptionExpressions(Map.of(w[3], new FilterExpression(w[4])))
                        .setMessageListener(m -> take(w[2], UTF_8.decode(m.getBody()).toString()) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE)
                        .build());
            case "grpc-without-acks":
                SimpleConsumer simple = SDK.newSimpleConsumerBuilder().setClientConfiguration(ENDPOINT).setConsumerGroup(w[2])
                        .setSubscriptionExpressions(Map.of(w[3], new FilterExpression(w[4]))).setAwaitDuration(Duration.ofSeconds(5)).build();
                repeat(() -> simple.receive(32, Duration.ofMinutes(10)));
                return idOf(simple);
            default:
                return push(w[1], w[2], w[3], w[4], w[5]);
        }
    }

    private static String push(String style, String group, String topic, String tags, String instance) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setInstanceName(instance);
        consumer.subscribe(topic, tags);
        if (style.startsWith("ordered")) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> take(group, messages.get(0))
                    ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> take(group, messages.get(0))
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
        if (style.endsWith("-thrice")) {
            consumer.setMaxReconsumeTimes(2);
        } else if (style.equals("broadcast")) {
            consumer.setMessageModel(MessageModel.BROADCASTING);
        } else if (style.equals("pop")) {
            admin.setMessageRequestMode(System.getProperty("compat.broker"), topic, group, MessageRequestMode.POP, 0, 20_000);
            consumer.setClientRebalance(false);
        }
        consumer.start();
        consumers.put(consumer.buildMQClientId(), consumer);
        return consumer.buildMQClientId();
    }

    private static String litePull(String group, String topic, String tags, String instance) throws Exception {
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(group);
        consumer.setInstanceName(instance);
        consumer.subscribe(topic, tags);
        consumer.start();
        repeat(() -> consumer.poll().stream().allMatch(message -> take(group, message)));
        return consumer.buildMQClientId();
    }

    private static Object idOf(Object sdkClient) {
        return ((Client) sdkClient).getClientId();
    }

    private static void repeat(Callable<?> step) {
        new Thread(() -> {
            try {
                while (true) {
                    step.call();
                }
            } catch (Exception e) {
                e.printStackTrace();
            }
        }).start();
    }

    private static boolean take(String group, Message message) {
        return take(group, new String(message.getBody(), UTF_8));
    }

    private static boolean take(String group, String body) {
        while (body.equals("block")) {
            LockSupport.park();
        }
        if (body.equals("poison") && !mended.contains(group)) {
            return false;
        }
        TO_GO.println(group + " got " + body);
        return true;
    }
}
