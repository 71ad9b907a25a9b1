package compat;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.AfterEach;
import org.springframework.boot.Banner;
import org.springframework.boot.WebApplicationType;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** A scenario that boots Spring applications, which see its names as ${topic} and ${group}. */
abstract class SpringScenario extends Scenario {
    @EnableAutoConfiguration
    static class Application {}

    private final List<ConfigurableApplicationContext> applications = new ArrayList<>();

    @AfterEach
    void closeApplications() {
        applications.forEach(ConfigurableApplicationContext::close);
    }

    /** Starts an application with one more bean, and returns that bean. */
    <T> T boot(Class<T> bean) {
        return boot(List.of(bean)).getBean(bean);
    }

    RocketMQTemplate template(String... properties) {
        return boot(List.of(), properties).getBean(RocketMQTemplate.class);
    }

    private ConfigurableApplicationContext boot(List<Class<?>> beans, String... properties) {
        synchronized (SpringScenario.class) { // Boot resets the JVM's logging as it starts
            ConfigurableApplicationContext application = new SpringApplicationBuilder(Application.class)
                    .sources(beans.toArray(Class<?>[]::new))
                    .web(WebApplicationType.NONE)
                    .bannerMode(Banner.Mode.OFF)
                    .properties("topic=" + topic, "group=" + group, "logging.level.root=warn",
                            "rocketmq.name-server=" + Server.NAMESRV,
                            "rocketmq.producer.group=" + Clients.unique("producer"),
                            "rocketmq.producer.send-message-timeout=20000")
                    .properties(properties)
                    .run();
            applications.add(application);
            return application;
        }
    }
}
