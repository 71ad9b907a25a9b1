import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.Banner;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;

/** The Spring starter: an application for each login, set up only by properties. */
@ImportAutoConfiguration(org.apache.rocketmq.spring.autoconfigure.RocketMQAutoConfiguration.class)
public class App {
    private static final Map<String, RocketMQTemplate> TEMPLATES = new HashMap<>();

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${group}", tlsEnable = "${tls}")
    public static class Listener implements RocketMQListener<String> {
        @Override
        public void onMessage(String body) {
            System.out.println("got " + body);
        }
    }

    public static void main(String[] args) {
        Order.serve(order -> {
            switch (order.verb()) {
                case "consume" -> template(order, Listener.class);
                case "send" -> template(order).syncSend(order.topic(), order.body());
                case "route" -> template(order).getProducer().fetchPublishMessageQueues(order.topic());
                default -> throw new IllegalArgumentException(order.verb());
            }
        });
    }

    private static RocketMQTemplate template(Order order, Class<?>... beans) {
        return TEMPLATES.computeIfAbsent(order.login(), login -> new SpringApplicationBuilder(App.class)
                .sources(beans).web(WebApplicationType.NONE).bannerMode(Banner.Mode.OFF)
                .properties("topic=" + order.topic(), "group=" + order.group(), "tls=" + order.tls(), "logging.level.root=off",
                        "rocketmq.name-server=" + order.address(), "rocketmq.producer.group=" + order.user(), "rocketmq.producer.tls-enable=${tls}",
                        "rocketmq.producer.access-key=" + order.user(), "rocketmq.producer.secret-key=" + order.password(),
                        "rocketmq.consumer.access-key=" + order.user(), "rocketmq.consumer.secret-key=" + order.password())
                .run().getBean(RocketMQTemplate.class));
    }
}
