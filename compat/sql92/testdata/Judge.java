import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.StringReader;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.broker.filter.MessageEvaluationContext;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.filter.SqlFilter;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;
import org.apache.rocketmq.filter.parser.SelectorParser;
import org.apache.rocketmq.filter.parser.Token;
import org.apache.rocketmq.filter.parser.TokenMgrError;

/** Gives RocketMQ's verdicts, in the protocol that judge_test.go describes. */
public class Judge {
    public static void main(String[] args) throws Exception {
        List<Map<String, String>> messages = new ArrayList<>();
        for (String line : new String(System.in.readAllBytes(), UTF_8).split("\n")) {
            String data = new String(HexFormat.of().parseHex(line.substring(1)), UTF_8);
            if (line.charAt(0) == 'M') {
                messages.add(MessageDecoder.string2messageProperties(data));
            } else {
                System.out.println(verdict(data, messages));
            }
        }
    }

    static String verdict(String filter, List<Map<String, String>> messages) throws Exception {
        Expression compiled;
        try {
            compiled = new SqlFilter().compile(filter);
        } catch (MQFilterException e) {
            return "refused " + hex(String.valueOf(e.getCause().getMessage()));
        }
        StringBuilder matches = new StringBuilder();
        for (Map<String, String> properties : messages) {
            matches.append(delivers(compiled, properties) ? '1' : '0');
        }
        return matches + " " + hex(ignoredTail(filter));
    }

    static boolean delivers(Expression compiled, Map<String, String> properties) {
        try {
            return Boolean.TRUE.equals(compiled.evaluate(new MessageEvaluationContext(properties)));
        } catch (Exception e) {
            return false; // the broker logs the failure and skips the message
        }
    }

    /** The tokens that the parser leaves unread, run together; "?" stands for text that is no token. */
    static String ignoredTail(String filter) throws Exception {
        SelectorParser parser = new SelectorParser(new StringReader(filter));
        parser.JmsSelector();
        StringBuilder tail = new StringBuilder();
        try {
            for (Token t = parser.getNextToken(); t.kind != SelectorParser.EOF; t = parser.getNextToken()) {
                tail.append(t.image);
            }
        } catch (TokenMgrError e) {
            tail.append('?');
        }
        return tail.toString();
    }

    static String hex(String s) {
        return HexFormat.of().formatHex(s.getBytes(UTF_8));
    }
}
