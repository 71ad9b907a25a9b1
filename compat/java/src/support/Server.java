package compat;

import java.io.IOException;

/** The server under test. Only a scenario marked {@link Restarts} may stop it. */
final class Server {
    static final String NAMESRV = System.getProperty("rocketmq.namesrv.addr");
    static final String BROKER = System.getProperty("compat.broker");
    static final String GRPC = System.getProperty("compat.grpc");
    static final String CLUSTER = "DefaultCluster";
    static final String BROKER_NAME = "broker-a";
    static final boolean IS_APOGEE = "apogee".equals(System.getProperty("compat.server"));

    private Server() {}

    static void start() throws IOException {
        Runner.ask("start");
    }

    /** Sends SIGTERM and requires a clean exit. */
    static void stop() throws IOException {
        Runner.ask("stop");
    }

    /** Sends SIGKILL. */
    static void kill() throws IOException {
        Runner.ask("kill");
    }
}
