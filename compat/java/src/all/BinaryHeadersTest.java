package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Proves that the run with binary headers really uses them. */
@Tag("binary-headers")
class BinaryHeadersTest extends Scenario {
    @Test
    void binaryHeadersAreInUse() throws Exception {
        createTopic(1);
        send(tagged("标签", "binary"), 0);

        assertEquals("标签", read(0, 1).get(0).getTags());
        assertEquals("ROCKETMQ", clients.traffic.withCode(Traffic.SEND).get(0).serialization());
        assertEquals("ROCKETMQ", clients.traffic.withCode(Traffic.PULL).get(0).serialization());
    }
}
