package bench

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"

	"github.com/apogee/apogee/internal/wire"
)

// transactionLoad keeps the clock running until every commit has taken effect. Commits get no
// reply, so a server could otherwise put off their work until after the window.
func (r *run) transactionLoad(ctx context.Context) error {
	producers, err := r.dialProducers(ctx)
	if err != nil {
		return err
	}
	defer producers.hangUp() // not sooner: a server may drop the requests of a closed connection
	r.timed(func() int64 {
		committed := producers.fill()
		_, err = r.watch(ctx, 0)
		return committed
	})
	if err != nil {
		return err
	}
	r.result.addLatency(SendToAck, producers.latencies()...)
	_, err = r.readHeldBack(ctx)
	return err
}

// commitFrames writes one-way commits, with the Java client's fields in its order.
type commitFrames struct{ head, afterLogOffset, afterQueueOffset string }

func newCommitFrames(t *topic, c *content) *commitFrames {
	return &commitFrames{
		head: fmt.Sprintf(`{"code":%d,"extFields":{"producerGroup":"%s","bname":%s,"commitLogOffset":"`,
			wire.EndTransaction, producerGroup, quote(t.brokerName)),
		afterLogOffset:   fmt.Sprintf(`","topic":%s,"msgId":"%s`, quote(t.name), c.idPrefix),
		afterQueueOffset: fmt.Sprintf(`","commitOrRollback":"%d","transactionId":"%s`, wire.Commit, c.idPrefix),
	}
}

// append adds the commit of the half message that reply acknowledges.
func (f *commitFrames) append(dst []byte, request int, reply *wire.Command) ([]byte, error) {
	var logOffset [8]byte // ends the offset id
	offsetID := reply.Field("msgId")
	if n, _ := hex.Decode(logOffset[:], offsetID[max(0, len(offsetID)-2*len(logOffset)):]); n < len(logOffset) {
		return dst, fmt.Errorf("the msgId %q is no offset id, so the message cannot be committed", offsetID)
	}
	var number [numberDigits]byte
	putNumber(number[:], uint64(request))

	start := len(dst)
	dst = binary.BigEndian.AppendUint64(dst, 0)
	dst = strconv.AppendInt(append(dst, f.head...), int64(binary.BigEndian.Uint64(logOffset[:])), 10)
	dst = append(append(dst, f.afterLogOffset...), number[:]...)
	dst = append(append(dst, `","tranStateTableOffset":"`...), reply.Field("queueOffset")...)
	dst = append(append(dst, f.afterQueueOffset...), number[:]...)
	dst = append(dst, `","fromTransactionCheck":"false"},"flag":2,"language":"JAVA","opaque":`...)
	dst = append(strconv.AppendInt(dst, int64(request), 10), javaTrailer...)
	putLengths(dst[start:], 0)
	return dst, nil
}
