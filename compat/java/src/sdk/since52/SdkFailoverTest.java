package compat;

import java.io.IOException;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.parallel.Isolated;

/** One node of three is killed, and stays down until the scenario has ended. */
@Tag("failover")
@Isolated
class SdkFailoverTest extends SdkOutage {
    private boolean killed;

    @Override
    void outage() throws IOException {
        Server.kill();
        killed = true;
    }

    @AfterEach
    void restore() throws IOException {
        if (killed) {
            Server.start();
        }
    }
}
