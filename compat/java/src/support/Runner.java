package compat;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.LauncherDiscoveryRequest;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/**
 * Runs scenarios for the Go test that started this JVM. Its arguments are a tag expression and a
 * pattern for scenario names. Each line of its output is one of
 *
 * <pre>
 * pass|skip|fail NAME DETAIL    a result, with NUL for each line break in DETAIL
 * start|stop|kill               a request about the server, answered with "ok" or "failed"
 * </pre>
 */
public final class Runner implements TestExecutionListener {
    private static final PrintStream TO_GO = System.out;
    private static final BufferedReader FROM_GO = new BufferedReader(new InputStreamReader(System.in));

    private final Map<TestIdentifier, Long> startedAt = new ConcurrentHashMap<>();

    public static void main(String[] args) {
        System.setOut(System.err); // clients print
        try {
            warmUp();
            LauncherFactory.create().execute(request(args[0], Pattern.compile(args[1])), new Runner());
        } catch (Throwable e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
        Runtime.getRuntime().halt(0); // clients leave threads behind
    }

    /** Loads the client's classes alone, since doing so in a crowd can outlast its fixed timeouts. */
    private static void warmUp() throws Exception {
        Clients clients = new Clients();
        Await.until(() -> clients.admin().examineBrokerClusterInfo());
        clients.beginShutdown();
    }

    private static LauncherDiscoveryRequest request(String tags, Pattern names) {
        PostDiscoveryFilter byName = test -> FilterResult.includedIf(
                names.matcher(name(test.getSource().orElse(null), test.getDisplayName())).find());
        return LauncherDiscoveryRequestBuilder.request()
                .selectors(DiscoverySelectors.selectPackage("compat"))
                .filters(TagFilter.includeTags(tags), byName)
                .configurationParameters(Map.of(
                        "junit.jupiter.execution.parallel.enabled", "true",
                        "junit.jupiter.execution.parallel.mode.default", "concurrent",
                        "junit.jupiter.execution.parallel.config.strategy", "fixed",
                        "junit.jupiter.execution.parallel.config.fixed.parallelism",
                        System.getProperty("compat.parallelism", "8"),
                        "junit.jupiter.execution.timeout.default", "4m"))
                .build();
    }

    /** Has the Go test act on the server, and returns when it has. */
    static synchronized void ask(String action) throws IOException {
        TO_GO.println(action);
        if (!"ok".equals(FROM_GO.readLine())) {
            throw new IOException("could not " + action + " the server");
        }
    }

    @Override
    public void executionStarted(TestIdentifier test) {
        startedAt.put(test, System.currentTimeMillis());
    }

    @Override
    public void executionSkipped(TestIdentifier test, String reason) {
        report("skip", test, reason);
    }

    @Override
    public void executionFinished(TestIdentifier test, TestExecutionResult result) {
        if (result.getStatus() != TestExecutionResult.Status.SUCCESSFUL) {
            report("fail", test, result.getThrowable().map(Runner::trace).orElse("no cause given"));
        } else if (test.isTest()) {
            report("pass", test, "took " + (System.currentTimeMillis() - startedAt.get(test)) + " ms");
        }
    }

    private static void report(String outcome, TestIdentifier test, String detail) {
        String name = name(test.getSource().orElse(null), test.getDisplayName());
        TO_GO.println(outcome + " " + name.replace(' ', '_') + " " + detail.replace('\n', '\0'));
    }

    private static String name(TestSource source, String displayName) {
        if (!(source instanceof MethodSource method)) {
            return displayName;
        }
        String parameters = displayName.startsWith("[") ? displayName : "";
        return method.getJavaClass().getSimpleName() + "." + method.getMethodName() + parameters;
    }

    private static String trace(Throwable failure) {
        StringWriter text = new StringWriter();
        failure.printStackTrace(new PrintWriter(text));
        return text.toString().lines()
                .filter(line -> !line.matches("\\s+at (org\\.junit|java\\.base).*"))
                .map(line -> line.length() > 2000 ? line.substring(0, 2000) + "..." : line)
                .collect(Collectors.joining("\n"));
    }
}
