//go:build linux

package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apogee/apogee/compat/internal/jvm"
	"github.com/apogee/apogee/compat/internal/markdown"
)

func TestGoSnippetsAreFromTheExamples(t *testing.T) {
	examples := squeeze(sources(t, "examples", ".go"))
	for _, page := range markdown.All(t) {
		for _, block := range page.Blocks {
			if block.Language != "go" {
				continue
			}
			for part := range strings.SplitSeq(block.Text, "// ...\n") {
				if !strings.Contains(examples, squeeze(part)) {
					t.Errorf("%v: no file in examples/ has these lines:\n%s", section{page.Path, block.Heading}, part)
				}
			}
		}
	}
}

// A snippet may declare a variable that hides one of these fields.
const javaPreamble = `
import org.apache.rocketmq.client.consumer.*;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.producer.*;
import org.apache.rocketmq.client.producer.selector.*;
import org.apache.rocketmq.common.message.*;

class Snippets {
DefaultMQProducer producer;
DefaultMQPushConsumer consumer;
Message message;
String topic;
`

func TestJavaSnippetsCompile(t *testing.T) {
	t.Parallel()
	var methods strings.Builder
	for p, page := range markdown.All(t) {
		for b, block := range page.Blocks {
			if block.Language == "java" {
				// javac prints the line of an error, and so this comment.
				body := strings.ReplaceAll(block.Text, "\n", " // in "+page.Path+"\n")
				fmt.Fprintf(&methods, "void snippet%d_%d() throws Exception {\n%s}\n", p, b, body)
			}
		}
	}
	if methods.Len() == 0 {
		t.Fatal("no page has a Java block")
	}
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "Snippets.java"), []byte(javaPreamble+methods.String()+"}\n"), 0o600))
	_, err := jvm.Classpath("5.5.1", dir)
	must(t, err)
}
