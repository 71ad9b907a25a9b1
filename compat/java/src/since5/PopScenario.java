package compat;

import java.util.function.Predicate;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.junit.jupiter.api.BeforeEach;

/** A scenario in which an operator has told the group's classic consumers to pop the topic's one queue. */
abstract class PopScenario extends Scenario {
    static final int POP = 200050;

    @BeforeEach
    void setMode() throws Exception {
        createTopic(1);
        createGroup();
        clients.admin().setMessageRequestMode(Server.BROKER, topic, group, MessageRequestMode.POP, 0, Await.PATIENCE.toMillis());
    }

    Inbox pop(Predicate<MessageExt> handler) throws Exception {
        return clients.subscribe(group, topic, Inbox.handling(handler).andThen(consumer -> consumer.setClientRebalance(false)));
    }
}
