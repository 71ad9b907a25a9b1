package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import org.apache.rocketmq.common.message.MessageConst;
import org.junit.jupiter.api.Test;

/** The classic push consumer in POP mode, across SIGKILL. */
@Restarts
class PopCrashTest extends PopScenario {
    @Test
    @ApogeeOnly("delivers again what was acknowledged just before a crash")
    void modeAndAcknowledgementsSurvive() throws Exception {
        Inbox inbox = pop(message -> true);
        List<String> before = sendNumbered("before", 20, 1);
        awaitCommitted(20);

        Server.kill();
        Server.start();

        Await.until(() -> assertEquals(20, end(0)));
        inbox.awaitExactly(concat(before, sendNumbered("after", 20, 1)));
        assertTrue(inbox.messages().stream().allMatch(message -> message.getProperty(MessageConst.PROPERTY_POP_CK) != null));
        awaitCommitted(40);
    }
}
