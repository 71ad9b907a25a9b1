package compat;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.atomic.AtomicInteger;

/** Passes a loopback port's bytes on to another, as a container's port mapping does, until the JVM ends. */
final class MappedPort {
    final String address;
    final AtomicInteger sent = new AtomicInteger();
    final AtomicInteger received = new AtomicInteger();

    MappedPort(String target) throws IOException {
        InetAddress loopback = InetAddress.getByName("127.0.0.1");
        ServerSocket listener = new ServerSocket(0, 0, loopback);
        address = "127.0.0.1:" + listener.getLocalPort();
        Relay.untilClosed(() -> {
            Socket client = listener.accept();
            Socket server = new Socket(loopback, Integer.parseInt(target.split(":")[1]));
            forward(client, server, sent);
            forward(server, client, received);
        }, listener);
    }

    private static void forward(Socket from, Socket to, AtomicInteger bytes) {
        byte[] buffer = new byte[1 << 16];
        Relay.untilClosed(() -> {
            int length = from.getInputStream().read(buffer);
            if (length < 0) {
                throw new IOException("the other side has closed");
            }
            bytes.addAndGet(length);
            to.getOutputStream().write(buffer, 0, length);
        }, to);
    }
}
