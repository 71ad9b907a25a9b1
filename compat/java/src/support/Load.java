package compat;

import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;

/** Threads that repeat their steps until they are stopped or the server is killed under them. */
final class Load implements AutoCloseable {
    private final List<Thread> threads = new ArrayList<>();
    private final Queue<Throwable> failures = new ConcurrentLinkedQueue<>();
    private volatile boolean killing;
    private volatile boolean dead;

    void repeat(Await.Step step) {
        Thread thread = new Thread(() -> {
            try {
                while (!dead) {
                    step.run();
                }
            } catch (Exception | AssertionError e) {
                if (!killing) {
                    failures.add(e);
                }
            }
        });
        threads.add(thread);
        thread.start();
    }

    /** Lets each thread finish its step, and requires that none has failed. */
    @Override
    public void close() throws InterruptedException {
        dead = true;
        for (Thread thread : threads) {
            thread.join();
        }
        if (!failures.isEmpty()) {
            throw new AssertionError("the load failed", failures.peek());
        }
    }

    /** Kills the server once the check holds, waits for the threads, and requires that no step had failed before. */
    void killServerWhen(Await.Step check) throws Exception {
        try {
            Await.until(() -> {
                if (failures.isEmpty()) {
                    check.run();
                }
            });
            if (!failures.isEmpty()) {
                throw new AssertionError("failed before the kill", failures.peek());
            }
            killing = true;
            Server.kill();
        } finally {
            dead = true;
            for (Thread thread : threads) {
                thread.interrupt(); // old clients wait out their timeout on a closed connection
                thread.join();
            }
        }
    }
}
