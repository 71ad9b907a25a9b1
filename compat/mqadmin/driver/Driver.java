import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.monitor.DefaultMonitorListener;
import org.apache.rocketmq.tools.monitor.MonitorConfig;
import org.apache.rocketmq.tools.monitor.MonitorService;
import org.apache.rocketmq.tools.monitor.UndoneMsgs;

/** Runs mqadmin's commands and stock clients in one JVM. Each line of input is answered with what it printed, and a NUL. */
public class Driver extends MQAdminStartup {
    private static final ByteArrayOutputStream PRINTED = new ByteArrayOutputStream();
    private static final Map<String, DefaultMQPushConsumer> CONSUMERS = new HashMap<>();
    private static DefaultMQProducer producer;

    public static void main(String[] ignored) {
        PrintStream answers = System.out, captured = new PrintStream(PRINTED, true, StandardCharsets.UTF_8);
        System.setOut(captured);
        System.setErr(captured);
        // Given wrong options, mqadmin prints why and exits.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> answers.print(PRINTED)));
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line : (Iterable<String>) in.lines()::iterator) {
            try {
                run(line.split(" "));
            } catch (Exception e) {
                e.printStackTrace();
            }
            answers.print(PRINTED.toString(StandardCharsets.UTF_8).replace('\0', ' ') + '\0');
            answers.flush();
            PRINTED.reset();
        }
        Runtime.getRuntime().halt(0);
    }

    private static void run(String[] words) throws Exception {
        SUB_COMMANDS.clear(); // some commands keep a client that they have shut down
        switch (words[0]) {
            case "commands" -> {
                initCommand();
                SUB_COMMANDS.forEach(c -> System.out.println(c.commandName()));
            }
            case "send" -> send(message(words[1], words[2], words[3]));
            case "sendLite" -> {
                Message message = message(words[1], "lite", words[2]);
                MessageAccessor.putProperty(message, "__LITE_TOPIC", words[2]);
                send(message);
            }
            case "consume" -> consume(words[1], words[2], words[3]);
            case "leave" -> CONSUMERS.remove(words[1]).shutdown();
            case "page" -> Dashboard.show(words[1], Arrays.copyOfRange(words, 2, words.length));
            case "clusterRT" -> untilItSleeps(words);
            case "startMonitoring" -> monitorOnce();
            default -> mqadmin(words);
        }
    }

    /** The client's shutdown often waits 3 s for an idle thread of its own, which an interrupt cuts short. */
    private static void mqadmin(String[] words) throws InterruptedException {
        Thread command = new Thread(() -> main0(words, null));
        for (command.start(); command.isAlive(); command.join(50)) {
            String stack = Arrays.toString(command.getStackTrace());
            if (stack.matches(".*Thread\\.join.*NettyRemotingClient\\.shutdown.*")) {
                command.interrupt();
            }
        }
    }

    private static Message message(String topic, String tag, String key) {
        return new Message(topic, tag, key, key.getBytes(StandardCharsets.UTF_8));
    }

    /** Sends to queue 0, with a trace. */
    private static void send(Message message) throws Exception {
        if (producer == null) {
            producer = new DefaultMQProducer("shop", true, null);
            producer.setInstanceName("shop");
            producer.start();
        }
        SendResult sent = producer.send(message, (queues, m, arg) -> queues.get(0), null, 20_000);
        producer.getDefaultMQProducerImpl().getMqClientFactory().sendHeartbeatToAllBrokerWithLock();
        System.out.println(sent.getMsgId() + " " + sent.getOffsetMsgId());
    }

    /** A message whose key is "poison" fails, and is a dead letter at once. */
    private static void consume(String group, String topic, String tags) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setInstanceName(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPersistConsumerOffsetInterval(100);
        consumer.setMaxReconsumeTimes(0);
        consumer.subscribe(topic, tags);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
            "poison".equals(messages.get(0).getKeys()) ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS);
        consumer.start();
        CONSUMERS.put(group, consumer);
        System.out.println(consumer.buildMQClientId());
    }

    /** Ends a command that repeats for ever, once it has printed a heading and a row. */
    private static void untilItSleeps(String[] words) throws InterruptedException {
        Thread command = new Thread(() -> main0(words, null));
        command.start();
        while (command.isAlive() && PRINTED.toString().split("\n", -1).length < 3) {
            command.join(20);
        }
        byte[] firstRound = PRINTED.toByteArray();
        command.interrupt();
        command.join();
        PRINTED.reset();
        PRINTED.writeBytes(firstRound);
    }

    /** Is a round of startMonitoring, which itself waits 20 s and then only writes to a log. */
    private static void monitorOnce() throws Exception {
        MonitorService monitor = new MonitorService(new MonitorConfig(), new DefaultMonitorListener() {
            @Override
            public void reportUndoneMsgs(UndoneMsgs undone) {
                System.out.println(undone);
            }
        }, null);
        monitor.start();
        try {
            monitor.doMonitorWork();
        } finally {
            monitor.shutdown();
        }
    }
}
