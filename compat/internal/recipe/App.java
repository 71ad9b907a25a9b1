import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;

/**
 * An application on the stock client, which app.go drives. It takes a command a line, and prints a
 * line for each event. A body is KIND/KEY/NUMBER, and the numbers of a kind count up from 0.
 */
public class App {
    private static final int KEYS = 33;
    private static final Integer POLL_MILLIS = Integer.getInteger("app.poll");
    private static final String PASSWORD = System.getProperty("app.password");
    private static final RPCHook SIGNER = PASSWORD.isEmpty() ? null : new AclClientRPCHook(new SessionCredentials("admin", PASSWORD));

    private static final List<DefaultMQPushConsumer> consumers = new ArrayList<>();
    private static final List<Thread> senders = new ArrayList<>();
    private static TransactionMQProducer producer;
    private static volatile boolean sending = true;
    private static volatile String heldBroker = "";

    public static void main(String[] args) throws Exception {
        try (BufferedReader commands = new BufferedReader(new InputStreamReader(System.in))) {
            for (String line; (line = commands.readLine()) != null; System.out.println("done")) {
                String[] words = line.split(" ");
                switch (words[0]) {
                    case "produce" -> produce(words[1], words[2], Long.parseLong(words[3]));
                    case "consume" -> consume(words[1], words[2], words[3].equals("orderly"));
                    case "hold" -> heldBroker = words[1];
                    case "release" -> heldBroker = "";
                    case "suspend" -> consumers.forEach(DefaultMQPushConsumer::suspend);
                    case "resume" -> consumers.forEach(DefaultMQPushConsumer::resume);
                    case "queues" -> System.out.println("queues " + queues(words[1]));
                    case "finish" -> finish();
                    default -> throw new IllegalArgumentException(line);
                }
            }
        } catch (Exception e) {
            e.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private static void produce(String topic, String kind, long pauseMillis) throws Exception {
        if (producer == null) {
            producer = new TransactionMQProducer("shop", SIGNER);
            producer.setTransactionListener(new TransactionListener() {
                @Override
                public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                    return LocalTransactionState.UNKNOW;
                }

                @Override
                public LocalTransactionState checkLocalTransaction(MessageExt message) {
                    return LocalTransactionState.COMMIT_MESSAGE;
                }
            });
            if (POLL_MILLIS != null) {
                producer.setPollNameServerInterval(POLL_MILLIS);
            }
            producer.setSendMsgTimeout(Integer.getInteger("app.timeout", producer.getSendMsgTimeout()));
            producer.start();
            warmUp(topic);
        }
        Thread sender = new Thread(() -> {
            for (int number = 0; sending; number++) {
                String body = kind + "/" + number % KEYS + "/" + number;
                try {
                    SendResult result = send(new Message(topic, body.getBytes()), kind, number % KEYS);
                    if (result.getSendStatus() != SendStatus.SEND_OK) {
                        throw new IllegalStateException(result.getSendStatus().name());
                    }
                    System.out.println("sent " + body + " " + result.getMessageQueue().getBrokerName());
                    Thread.sleep(pauseMillis);
                } catch (Exception e) {
                    System.out.println("failed " + body + " " + e.toString().replace('\n', ' '));
                }
            }
        });
        senders.add(sender);
        sender.start();
    }

    /** On a busy machine, loading the client's classes can use up the first send's time. */
    private static void warmUp(String topic) throws Exception {
        for (int tries = 1; ; tries++) {
            try {
                producer.send(new Message(topic, "warm-up".getBytes()));
                return;
            } catch (Exception e) {
                if (tries == 5) {
                    throw e;
                }
            }
        }
    }

    private static SendResult send(Message message, String kind, int key) throws Exception {
        switch (kind) {
            case "ordered":
                return producer.send(message, new SelectMessageQueueByHash(), key);
            case "transaction":
                return producer.sendMessageInTransaction(message, null);
            case "level":
                message.setDelayTimeLevel(4); // 30 s
                return producer.send(message);
            case "timer":
                message.setDelayTimeSec(45);
                return producer.send(message);
            default:
                return producer.send(message);
        }
    }

    private static void finish() throws InterruptedException {
        sending = false;
        for (Thread sender : senders) {
            sender.join();
        }
    }

    private static void consume(String topic, String group, boolean orderly) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, SIGNER);
        consumer.subscribe(topic, "*");
        if (orderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                context.setSuspendCurrentQueueTimeMillis(100);
                boolean taken = !heldBroker.equals(context.getMessageQueue().getBrokerName()) && take(messages.get(0));
                return taken ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
                    take(messages.get(0)) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
        if (POLL_MILLIS != null) {
            consumer.setPollNameServerInterval(POLL_MILLIS);
        }
        consumer.start();
        consumers.add(consumer);
    }

    private static boolean take(MessageExt message) {
        String body = new String(message.getBody());
        if (body.startsWith("retry/") && message.getReconsumeTimes() == 0) {
            return false;
        }
        System.out.println("got " + body + " " + message.getBrokerName());
        return true;
    }

    @SuppressWarnings("deprecation")
    private static long queues(String topic) {
        return consumers.stream()
                .flatMap(consumer -> consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream())
                .filter(queue -> queue.getTopic().equals(topic))
                .count();
    }
}
