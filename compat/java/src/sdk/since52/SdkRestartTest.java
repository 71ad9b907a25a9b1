package compat;

import java.io.IOException;

/** The only broker is killed and started again. */
@Restarts
class SdkRestartTest extends SdkOutage {
    @Override
    void outage() throws IOException {
        Server.kill();
        Server.start();
    }
}
