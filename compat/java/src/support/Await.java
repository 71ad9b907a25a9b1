package compat;

import java.time.Duration;
import java.time.Instant;

/** Waits for assertions to hold. */
final class Await {
    /** Bounds a wait whose length is not what the scenario is about. */
    static final Duration PATIENCE = Duration.ofSeconds(60);

    /**
     * Well under the clients' own timers (20 s to rebalance, 30 s to refresh routes), so what happens
     * within it was the server's doing.
     */
    static final Duration PROMPTLY = Duration.ofSeconds(10);

    interface Step {
        void run() throws Exception;
    }

    private Await() {}

    static void until(Step check) throws InterruptedException {
        within(PATIENCE, check);
    }

    /** Repeats the check until it does not throw. */
    static void within(Duration limit, Step check) throws InterruptedException {
        Instant deadline = Instant.now().plus(limit);
        while (true) {
            try {
                check.run();
                return;
            } catch (InterruptedException e) {
                throw e;
            } catch (Exception | AssertionError e) {
                if (Instant.now().isAfter(deadline)) {
                    throw new AssertionError("after " + limit.toSeconds() + " s: " + e, e);
                }
            }
            Thread.sleep(50);
        }
    }

    /** Waits for the clock to reach its next whole second, and returns that in epoch milliseconds. */
    static long nextSecond() throws InterruptedException {
        long second = (System.currentTimeMillis() / 1000 + 1) * 1000;
        while (System.currentTimeMillis() <= second) {
            Thread.sleep(10);
        }
        return second;
    }
}
