import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Sets two timers and recalls the earlier one, so that the later is the first to arrive. */
public class Recall {
    public static void main(String[] args) throws Exception {
        String topic = "reminders-" + System.nanoTime();
        DefaultMQProducer producer = new DefaultMQProducer("reminders");
        producer.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
        producer.setDefaultTopicQueueNums(1);
        producer.start();

        Message unpaid = new Message(topic, "cancel the unpaid order".getBytes());
        unpaid.setDelayTimeSec(5);
        SendResult sent = producer.send(unpaid);
        producer.recallMessage(topic, sent.getRecallHandle());
        System.out.println("recalled: " + new String(unpaid.getBody()));

        Message review = new Message(topic, "ask for a review".getBytes());
        review.setDelayTimeSec(5);
        MessageQueue queue = producer.send(review).getMessageQueue();
        producer.shutdown();

        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(topic + "-readers");
        consumer.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
        consumer.start();
        consumer.assign(java.util.List.of(queue));
        consumer.poll(60_000).forEach(m -> System.out.println("received: " + new String(m.getBody())));
        consumer.shutdown();
    }
}
