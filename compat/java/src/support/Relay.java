package compat;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.Closeable;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Stands between a client and the server, on loopback, and can lose the reply to a send. */
final class Relay implements Closeable {
    /** How many sends have gone through to the broker. */
    final AtomicInteger sends = new AtomicInteger();

    private final Queue<Closeable> sockets = new ConcurrentLinkedQueue<>();
    private final AtomicBoolean losing = new AtomicBoolean();
    private final String broker = listen(Server.BROKER);
    private final String namesrv = listen(Server.NAMESRV);

    Relay() throws IOException {
        assertEquals(Server.BROKER.length(), broker.length(), "routes are edited in place");
    }

    /** Points a producer that has not started at the relay. */
    void attach(DefaultMQProducer producer) {
        producer.setNamesrvAddr(namesrv);
        producer.setVipChannelEnabled(false);
    }

    /** Cuts the connection in place of the next reply to a send. */
    void loseNextReply() {
        losing.set(true);
    }

    @Override
    public void close() throws IOException {
        for (Closeable socket : sockets) {
            socket.close();
        }
    }

    private String listen(String target) throws IOException {
        InetAddress loopback = InetAddress.getByName("127.0.0.1");
        ServerSocket listener = new ServerSocket(0, 0, loopback);
        sockets.add(listener);
        untilClosed(() -> {
            Socket client = listener.accept();
            Socket server = new Socket(loopback, Integer.parseInt(target.split(":")[1]));
            sockets.addAll(List.of(client, server));
            forward(client, server);
            forward(server, client);
        }, listener);
        return "127.0.0.1:" + listener.getLocalPort();
    }

    private void forward(Socket from, Socket to) throws IOException {
        DataInputStream in = new DataInputStream(from.getInputStream());
        untilClosed(() -> {
            byte[] frame = in.readNBytes(in.readInt());
            RemotingCommand command = RemotingCommand.decode(frame);
            if (!command.isResponseType() && command.getCode() == Traffic.SEND) {
                sends.incrementAndGet();
            }
            boolean answersSend = command.isResponseType() && command.getExtFields() != null
                    && command.getExtFields().containsKey("msgId");
            if (answersSend && losing.getAndSet(false)) {
                throw new IOException("the reply is lost");
            }
            byte[] edited = new String(frame, ISO_8859_1).replace(Server.BROKER, broker).getBytes(ISO_8859_1);
            to.getOutputStream().write(ByteBuffer.allocate(4 + edited.length).putInt(edited.length).put(edited).array());
        }, to);
    }

    static void untilClosed(Await.Step step, Closeable then) {
        new Thread(() -> {
            try (then) {
                while (true) {
                    step.run();
                }
            } catch (Exception ended) {
                // Closing one side ends the thread of the other.
            }
        }).start();
    }
}
