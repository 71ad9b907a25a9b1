import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.producer.Producer;

/** The Java gRPC SDK. */
public class App {
    private static final ClientServiceProvider SDK = ClientServiceProvider.loadService();
    private static final Map<String, Producer> PRODUCERS = new HashMap<>();

    public static void main(String[] args) {
        Order.serve(order -> {
            ClientConfiguration config = ClientConfiguration.newBuilder().setEndpoints(order.address()).enableSsl(order.tls())
                    .setCredentialProvider(new StaticSessionCredentialsProvider(order.user(), order.password()))
                    .setRequestTimeout(Duration.ofSeconds(20)).build();
            if (order.verb().equals("consume")) {
                SDK.newPushConsumerBuilder().setClientConfiguration(config).setConsumerGroup(order.group())
                        .setSubscriptionExpressions(Map.of(order.topic(), FilterExpression.SUB_ALL)).setMessageListener(message -> {
                            System.out.println("got " + StandardCharsets.UTF_8.decode(message.getBody()));
                            return ConsumeResult.SUCCESS;
                        }).build();
                return;
            }
            if (!PRODUCERS.containsKey(order.login())) {
                PRODUCERS.put(order.login(), SDK.newProducerBuilder().setClientConfiguration(config).build());
            }
            PRODUCERS.get(order.login()).send(SDK.newMessageBuilder().setTopic(order.topic()).setBody(order.body().getBytes()).build());
        });
    }
}
