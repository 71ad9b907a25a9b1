package compat;

import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls that differ between client versions, as 5.x spells them. */
@SuppressWarnings("deprecation")
final class Shim {
    private Shim() {}

    static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    static SubscriptionGroupConfig groupConfig(String group) {
        SubscriptionGroupConfig config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        return config;
    }

    static void deleteRoute(DefaultMQAdminExt admin, String topic) throws Exception {
        admin.deleteTopicInNameServer(Set.of(Server.NAMESRV), topic);
    }

    static MessageExt viewByOffsetId(DefaultMQProducer client, String topic, String offsetId) throws Exception {
        // The producer's own viewMessage would fall back to a search by key and hide a failure.
        return client.getDefaultMQProducerImpl().viewMessage(topic, offsetId);
    }
}
