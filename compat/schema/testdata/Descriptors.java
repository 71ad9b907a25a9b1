import apache.rocketmq.v2.MQDomain;
import apache.rocketmq.v2.MQService;
import java.util.Base64;

/** Prints the official protocol's file descriptors, one a line, each after those that it imports. */
public final class Descriptors {
    public static void main(String[] args) {
        System.out.println(Base64.getEncoder().encodeToString(MQDomain.getDescriptor().toProto().toByteArray()));
        System.out.println(Base64.getEncoder().encodeToString(MQService.getDescriptor().toProto().toByteArray()));
    }
}
