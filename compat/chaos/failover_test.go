//go:build unix

package chaos

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apogee/apogee/compat/internal/harness"
)

// It runs alone until its sends end, since the producers keep their 3 s timeout.
func TestSendsOutliveAKill(t *testing.T) {
	c := harness.NewCluster(t)
	c.Trio()
	c.AwaitSettled(3, 3)
	l := startLoad(t, c, plan{clients: []string{"java5", "java4"}, keys: map[string]int{plain: 12}, pause: 20 * time.Millisecond, timeout: stockTimeout})
	l.awaitMore("acked", 100)
	warm := len(l.history())
	for i := range *kills {
		victim := c.Nodes[i%3]
		others := slices.DeleteFunc(slices.Clone(c.Nodes), func(n *harness.Node) bool { return n == victim })
		before := elections(others)
		// The worst moment is when the victim has read sends and cannot answer them yet.
		for _, node := range others {
			node.Pause()
		}
		time.Sleep(100 * time.Millisecond)
		victim.Kill()
		for _, node := range others {
			node.Resume()
		}
		awaitElection(t, others, before)
		l.awaitMore("acked", 200)
		victim.Start()
		c.AwaitSettled(3, 3)
	}
	l.stopSending()
	t.Parallel()
	l.finish()
	h := l.judge()
	t.Log(h.figures())
	if failed := h[warm:].of("failed"); len(failed) > 0 {
		t.Errorf("%d sends failed, such as %v", len(failed), failed[:min(5, len(failed))])
	}
}

// TestFailoverTime reports how long after kill -9 of a leader a send is acknowledged. It sends to a
// follower, because a stock client would go on calling the dead node until its next route.
func TestFailoverTime(t *testing.T) {
	for name, start := range layouts {
		t.Run(name, func(t *testing.T) {
			c := harness.NewCluster(t)
			_, groups := start(c)
			createTopics(t, c, []string{"probe"})
			var (
				times []time.Duration
				last  = map[string]int64{}
			)
			for i := range *kills {
				g := c.AwaitSettled(groups, 3)[i%groups]
				follower := g.Copies[slices.IndexFunc(g.Copies, func(c harness.Copy) bool { return c != g.Leader() })]
				conn, err := net.Dial("tcp", follower.Address)
				must(t, err)
				write := func() {
					harness.Await(t, harness.Patience, func() error {
						offset, err := send(conn, "probe")
						if err == nil && offset < last[g.Name] {
							t.Fatalf("%s gave the offset %d again", g.Name, offset)
						} else if err == nil {
							last[g.Name] = offset + 1
						}
						return err
					})
				}
				write()
				leader, began := c.NodeOf(g.Leader()), time.Now()
				leader.Kill()
				write()
				times = append(times, time.Since(began).Round(time.Millisecond))
				_ = conn.Close()
				leader.Start()
			}
			slices.Sort(times)
			t.Logf("from kill to write, over %d kills: median %v, longest %v; all: %v", len(times), times[len(times)/2], times[len(times)-1], times)
		})
	}
}

// send writes one message to queue 0, and returns its offset.
func send(conn net.Conn, topic string) (int64, error) {
	header := fmt.Sprintf(`{"code":310,"language":"JAVA","opaque":1,"extFields":{"a":"probe","b":%q,"c":"TBW102","d":"4","e":"0","f":"0","g":"%d","h":"0"}}`,
		topic, time.Now().UnixMilli())
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+1))
	frame = append(binary.BigEndian.AppendUint32(frame, uint32(len(header))), header+"x"...)
	_ = conn.SetDeadline(time.Now().Add(harness.Patience)) // a closed connection fails the write too
	if _, err := conn.Write(frame); err != nil {
		return 0, err
	}
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	frame = make([]byte, size)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return 0, err
	}
	var reply struct {
		Code      int
		Remark    string
		ExtFields struct{ QueueOffset string }
	}
	if err := json.Unmarshal(frame[4:], &reply); err != nil {
		return 0, err
	} else if reply.Code != 0 {
		return 0, fmt.Errorf("code %d: %s", reply.Code, reply.Remark)
	}
	return strconv.ParseInt(reply.ExtFields.QueueOffset, 10, 64)
}
