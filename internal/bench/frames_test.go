package bench

import (
	"bytes"
	"compress/flate"
	"testing"
	"time"
)

// The wanted headers are what the Java client 5.5.1 encodes for the same values.
func TestHeadersAreTheJavaClients(t *testing.T) {
	c := newContent(5)
	c.idPrefix = "7F00000112345678"
	send := newSendFrames(testTopic(), c, 1).append([]byte("earlier"), 27, 1798885333123)[len("earlier"):]
	want := `{"code":310,"extFields":{"a":"bench-producer","b":"T","c":"TBW102","d":"4","e":"1","f":"0","g":"1798885333123","h":"0",` +
		`"i":"KEYS\u0001order-000000000000001B\u0002UNIQ_KEY\u00017F00000112345678000000000000001B\u0002WAIT\u0001true\u0002TAGS\u0001TagA\u0002",` +
		`"j":"0","k":"false","m":"false","n":"broker-a"},"flag":0,"language":"JAVA","opaque":1000000027,"serializeTypeCurrentRPC":"JSON","version":515}`
	if got := string(send[framePrefixBytes : len(send)-5]); got != want {
		t.Errorf("send:\n got %s\nwant %s", got, want)
	}
	want = `{"code":11,"extFields":{"queueId":"1","maxMsgBytes":"262144","maxMsgNums":"32","sysFlag":"3","suspendTimeoutMillis":"15000",` +
		`"commitOffset":"2","bname":"broker-a","topic":"T","queueOffset":"2","expressionType":"TAG","subVersion":"5","consumerGroup":"G"},` +
		`"flag":0,"language":"JAVA","opaque":2,"serializeTypeCurrentRPC":"JSON","version":515}`
	if got := string(newPullFrames(testTopic(), subscription{language: "TAG", version: 5}).append(nil, 1, 2)[framePrefixBytes:]); got != want {
		t.Errorf("pull:\n got %s\nwant %s", got, want)
	}
}

func TestBodiesDoNotCompress(t *testing.T) {
	c := newContent(1024)
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.BestCompression)
	for number := range 200 {
		_, _ = w.Write(c.body(number))
	}
	if err := w.Close(); err != nil || packed.Len() < 200*1024 {
		t.Errorf("200 KiB of bodies packed into %d bytes, with error %v", packed.Len(), err)
	}
}

func TestMessagesCostNoAllocation(t *testing.T) {
	c, out := newContent(128), make([]byte, 0, 1<<16)
	single, batch, pulls := newSendFrames(testTopic(), c, 1), newSendFrames(testTopic(), c, 32), newPullFrames(testTopic(), subscription{language: "TAG", version: 5})
	_, messages := decodeSend(t, single.append(nil, 7, 0))
	if n := testing.AllocsPerRun(100, func() {
		pulls.append(batch.append(single.append(out, 7, 0), 8, 0), 1, 1234)
		c.identify(&messages[0])
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestScheduleDoesNotDrift(t *testing.T) {
	plan := schedule{start: time.Second, rate: 30_000, batch: 3}
	if got := plan.due(36_000_000); got != time.Second+time.Hour {
		t.Errorf("an hour's requests end at %v", got)
	}
}

func TestPercentilesMergeConnections(t *testing.T) {
	fast, slow := newHistogram(), newHistogram()
	for range 98 {
		fast.record(100 * time.Microsecond)
	}
	slow.record(200 * time.Microsecond)
	slow.record(2 * longestTime)
	if p := percentiles(fast, slow); p.P90 != 0.1 || p.P99 != 0.2 || p.Max < float64(longestTime.Milliseconds()) {
		t.Errorf("got %+v", p)
	}
}
