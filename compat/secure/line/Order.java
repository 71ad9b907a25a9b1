import java.io.BufferedReader;
import java.io.InputStreamReader;

/** A line of input, as apps_test.go describes. */
record Order(String verb, String address, boolean tls, String user, String password, String topic, String group, String body) {
    interface App {
        void obey(Order order) throws Exception;
    }

    static void serve(App app) {
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> {
            String[] w = line.split(" ");
            try {
                app.obey(new Order(w[0], w[1], w[2].equals("true"), w[3], w[4], w[5], w[6], w[7]));
                System.out.println("done");
            } catch (Exception e) {
                String causes = "";
                for (Throwable cause = e; cause != null; cause = cause.getCause()) {
                    causes += " " + cause;
                }
                System.out.println("failed" + causes.replace('\n', ' '));
            }
        });
        Runtime.getRuntime().halt(0);
    }

    /** Is the same for orders that can share a producer. */
    String login() {
        return address + " " + user + " " + password;
    }
}
