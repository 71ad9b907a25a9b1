package compat;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.parallel.Isolated;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The codecs that came after zlib. 4.9 can choose one only for the whole JVM, so these run alone. */
@Isolated
class CompressionTest extends Scenario {
    private static final String CODEC_PROPERTY = "rocketmq.message.compressType";

    @AfterEach
    void restoreCodec() {
        System.clearProperty(CODEC_PROPERTY);
    }

    @ParameterizedTest
    @EnumSource(names = {"LZ4", "ZSTD"})
    void bodyIsStoredCompressedAndKeepsItsCodec(CompressionType codec) throws Exception {
        createTopic(1);
        String text = "compress me ".repeat(10_000);

        System.setProperty(CODEC_PROPERTY, codec.name());
        send(message(text), 0);

        MessageExt got = read(0, 1).get(0);
        assertEquals(text, body(got));
        assertEquals(codec, MessageSysFlag.getCompressionType(got.getSysFlag()));
        assertTrue(got.getStoreSize() < text.length() / 10, "stored " + got.getStoreSize() + " bytes");
    }
}
