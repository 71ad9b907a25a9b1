package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceView;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;

/** Message traces, read back as mqadmin reads them. */
@Feature
@SuppressWarnings("deprecation")
class TraceTest extends Scenario {
    @Test
    void traceShowsWhoSentAndWhoConsumed() throws Exception {
        createTopic(1);
        String senders = Clients.unique("producer");
        DefaultMQProducer producer = new DefaultMQProducer(senders, true, null);
        clients.adopt(producer, producer::shutdown).start();
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, true, null);
        consumer.subscribe(topic, "*");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.registerMessageListener(new Inbox(consumer));
        clients.adopt(consumer, consumer::shutdown).start();

        String id = producer.send(message("m"), Await.PATIENCE.toMillis()).getMsgId();

        Await.until(() -> assertEquals(Set.of("Pub " + senders, "SubBefore " + group, "SubAfter " + group),
                clients.admin().queryMessage("RMQ_SYS_TRACE_TOPIC", id, 64, 0, Long.MAX_VALUE).getMessageList().stream()
                        .flatMap(trace -> TraceView.decodeFromTraceTransData(id, trace).stream())
                        .map(step -> step.getMsgType() + " " + step.getGroupName())
                        .collect(Collectors.toSet())));
    }
}
