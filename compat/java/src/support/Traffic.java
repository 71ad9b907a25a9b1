package compat;

import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Records requests as clients send them, so that a scenario can prove which path it took. */
final class Traffic implements RPCHook {
    static final int PULL = 11;
    static final int SEND = 310;

    record Request(int code, String address, String serialization) {}

    private final Queue<Request> requests = new ConcurrentLinkedQueue<>();

    List<Request> withCode(int code) {
        return requests.stream().filter(request -> request.code() == code).toList();
    }

    @Override
    public void doBeforeRequest(String address, RemotingCommand request) {
        requests.add(new Request(request.getCode(), address, request.getSerializeTypeCurrentRPC().name()));
    }

    @Override
    public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
}
