import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * The stock client on one topic and group. It answers each line of input with "ok RESULT", and
 * prints "got MEMBER MICROSECONDS STORED-BYTES BODY" for each delivery.
 */
public class Peer {
    static final int PATIENCE = 60_000;
    static final PrintStream out = new PrintStream(System.out, true, UTF_8);
    static final DefaultMQProducer producer = new DefaultMQProducer("java-peer");
    static final Map<String, DefaultMQPushConsumer> members = new HashMap<>();
    static String topic, group;

    public static void main(String[] args) {
        try {
            topic = args[0];
            group = args[1];
            producer.setSendMsgTimeout(PATIENCE);
            producer.setMqClientApiTimeout(PATIENCE); // a cold JVM on a busy machine can miss the default 3 s
            producer.start();
            var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            for (String line; (line = in.readLine()) != null; ) {
                out.println("ok " + obey(line.split(" ")));
            }
        } catch (Throwable e) {
            e.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    static Object obey(String[] words) throws Exception {
        switch (words[0]) {
            case "keyed": // KEY
                return producer.send(message(words[1]), new SelectMessageQueueByHash(), words[1]).getMessageQueue().getQueueId();
            case "compressed": // TYPE BODY
                producer.setCompressType(CompressionType.of(words[1]));
                return producer.send(message(words[2])).getSendStatus();
            case "request": // BODY
                return new String(producer.request(message(words[1]), PATIENCE).getBody(), UTF_8);
            case "join": // MEMBER MODE TAGS
                join(words[1], words[2], words[3]);
                return "";
            case "leave": // MEMBER
                members.remove(words[1]).shutdown();
                return "";
            default:
                throw new IllegalArgumentException(words[0]);
        }
    }

    static Message message(String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    static void join(String name, String mode, String tags) throws Exception {
        var consumer = new DefaultMQPushConsumer(group);
        consumer.setInstanceName(name);
        consumer.setMqClientApiTimeout(PATIENCE);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAwaitTerminationMillisWhenShutdown(PATIENCE);
        consumer.subscribe(topic, tags);
        if (mode.equals("ordered")) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                report(name, messages);
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                report(name, messages);
                if (mode.equals("replying")) {
                    messages.forEach(Peer::reply);
                }
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        consumer.start();
        members.put(name, consumer);
    }

    static void report(String name, List<MessageExt> messages) {
        for (MessageExt m : messages) {
            long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
            out.println("got " + name + " " + now + " " + m.getStoreSize() + " " + new String(m.getBody(), UTF_8));
        }
    }

    static void reply(MessageExt request) {
        try {
            producer.send(MessageUtil.createReplyMessage(request, ("re:" + new String(request.getBody(), UTF_8)).getBytes(UTF_8)));
        } catch (Exception e) {
            e.printStackTrace();
        }
    }
}
