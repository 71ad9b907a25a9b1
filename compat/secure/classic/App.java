import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The classic Java client. Its consumer fails "retry" once and answers "question". */
public class App {
    private static final Map<String, TransactionMQProducer> PRODUCERS = new HashMap<>();

    public static void main(String[] args) {
        Order.serve(order -> {
            Message message = new Message(order.topic(), order.body().getBytes());
            switch (order.verb()) {
                case "consume" -> consume(order, producer(order));
                case "send" -> producer(order).send(message);
                case "route" -> producer(order).fetchPublishMessageQueues(order.topic());
                case "transact" -> producer(order).sendMessageInTransaction(message, null);
                case "request" -> System.out.println("got " + new String(producer(order).request(message, 20_000).getBody()));
                default -> throw new IllegalArgumentException(order.verb());
            }
        });
    }

    private static AclClientRPCHook hook(Order order) {
        return new AclClientRPCHook(new SessionCredentials(order.user(), order.password()));
    }

    private static void aim(ClientConfig client, Order order) {
        client.setNamesrvAddr(order.address());
        client.setUseTLS(order.tls());
    }

    private static TransactionMQProducer producer(Order order) throws Exception {
        if (!PRODUCERS.containsKey(order.login())) {
            TransactionMQProducer producer = new TransactionMQProducer(order.user(), hook(order));
            aim(producer, order);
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
            producer.start();
            PRODUCERS.put(order.login(), producer);
        }
        return PRODUCERS.get(order.login());
    }

    private static void consume(Order order, DefaultMQProducer replier) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(order.group(), hook(order), new AllocateMessageQueueAveragely());
        aim(consumer, order);
        consumer.subscribe(order.topic(), "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.get(0);
            String body = new String(message.getBody());
            if (body.endsWith("/retry") && message.getReconsumeTimes() == 0) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            } else if (body.endsWith("/retry") && message.getProperty("RETRY_TOPIC") == null) {
                body += "-within-the-client"; // as it does when the broker refuses to take a message back
            } else if (body.endsWith("/question")) {
                try {
                    replier.send(MessageUtil.createReplyMessage(message, (body + "-answered").getBytes()));
                } catch (Exception e) {
                    e.printStackTrace();
                }
            }
            System.out.println("got " + body);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }
}
