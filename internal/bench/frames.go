package bench

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/wire"
)

// Sends and pulls are spelled out here as the Java client 5.5.1 writes them, with its fields in
// its order, because parsing the header is much of what they cost a server.
const (
	javaFlags   = `},"flag":0,"language":"JAVA","opaque":`
	javaTrailer = `,"serializeTypeCurrentRPC":"JSON","version":515}`

	producerGroup = "bench-producer"
	halfSysFlag   = 4

	framePrefixBytes = 8
	// firstOpaque belongs to send request 0. Ten digits for all keep a frame's length fixed.
	firstOpaque = 1_000_000_000
)

// Blanks mark the places in a template that differ from one request to the next. No name may
// contain their characters, and each is as long as what replaces it.
var (
	keyBlank    = strings.Repeat("#", numberDigits)
	idBlank     = strings.Repeat("@", numberDigits)
	bornBlank   = strings.Repeat("!", len("1700000000000"))
	dueBlank    = strings.Repeat("~", len(bornBlank))
	opaqueBlank = strings.Repeat("?", len(strconv.Itoa(firstOpaque)))
)

// A template is prebuilt bytes and the places of their blanks, or -1 for those that it lacks.
type template struct {
	bytes                                 []byte
	key, id, born, due, opaque, signature int
}

func newTemplate(b []byte) template {
	at := func(blank string) int { return bytes.Index(b, []byte(blank)) }
	return template{b, at(keyBlank), at(idBlank), at(bornBlank), at(dueBlank), at(opaqueBlank), at(signatureBlank)}
}

// append adds the template with its keys filled in.
func (t *template) append(dst []byte, number uint64) []byte {
	start := len(dst)
	dst = append(dst, t.bytes...)
	id := dst[start+t.id:][:numberDigits]
	putNumber(id, number)
	if t.key >= 0 {
		copy(dst[start+t.key:], id)
	}
	return dst
}

// properties are in the order of the Java client's hash map.
func (c *content) properties(tag string) message.Properties {
	p := message.Properties(nil).Append(message.Keys, keyPrefix+keyBlank)
	if c.due != nil {
		p = p.Append(message.DeliverAt, dueBlank)
	}
	if c.half {
		p = p.Append(message.Transactional, "true")
	}
	p = p.Append(message.UniqueID, c.idPrefix+idBlank).Append(message.Wait, "true")
	if c.half {
		p = p.Append(message.ProducerGroup, producerGroup)
	}
	if c.sql {
		p = p.Append(kindProperty, tag).Append(amountProperty, "120")
	}
	for _, own := range c.own {
		p = append(p, own...)
	}
	return p.Append(message.Tags, tag)
}

func batchItem(properties message.Properties, bodyBytes int) []byte {
	return wire.AppendBatchItem(nil, &message.Message{Body: make([]byte, bodyBytes), Properties: properties})
}

func batchItemBytes(bodyBytes int) int {
	return len(batchItem((&content{idPrefix: idBlank}).properties(tag), 0)) + bodyBytes
}

// sendFrames writes a run's send requests, which go to the queues in turn.
type sendFrames struct {
	content *content
	batch   int
	shapes  []sendShape // used in turn: one for each queue, and more if tags or sizes differ
}

type sendShape struct {
	header template
	signed template // with credentials, what the signature covers of the header
	// A batch's item is itemHead, the body, then itemTail.
	itemHead []byte
	itemTail template
}

func newSendFrames(t *topic, c *content, batch int) *sendFrames {
	f := &sendFrames{content: c, batch: batch, shapes: make([]sendShape, c.period(t.queues, batch))}
	sysFlag := 0
	if c.half {
		sysFlag = halfSysFlag
	}
	for request := range f.shapes {
		shape := &f.shapes[request]
		code, properties, bodyBytes := wire.SendMessageV2, c.properties(c.tag(request*batch)), c.size(request)
		if batch > 1 {
			item := batchItem(properties, c.bodyBytes)
			tail := len(item) - len(properties) - 2 // their length comes first
			shape.itemHead, shape.itemTail = bytes.Clone(item[:tail-c.bodyBytes]), newTemplate(bytes.Clone(item[tail:]))
			code, bodyBytes = wire.SendBatchMessage, batch*len(item)
			properties = message.Properties(nil).Append(message.UniqueID, c.idPrefix+idBlank).Append(message.Wait, "true")
		}
		header := fmt.Appendf(make([]byte, framePrefixBytes),
			`{"code":%d,"extFields":{"a":"`+producerGroup+`","b":%s,"c":%s,"d":"%d","e":"%d","f":"%d","g":"%s","h":"0",`+
				`"i":%s,"j":"0","k":"false","m":"%t","n":%s`+javaFlags+`%s`+javaTrailer,
			code, quote(t.name), quote(message.TemplateTopic), message.DefaultQueues, request%t.queues, sysFlag, bornBlank,
			quote(string(properties)), batch > 1, quote(t.brokerName), opaqueBlank)
		if user := t.access.User.AccessKey; user != "" {
			var text []byte
			header, text = withCredentials(header, user)
			shape.signed = newTemplate(text)
		}
		putLengths(header, bodyBytes)
		shape.header = newTemplate(header)
	}
	return f
}

// queue adds a send to what a connection will write, signed if that has credentials.
func (f *sendFrames) queue(c *conn, request int, bornMillis int64) {
	start := len(c.out)
	if c.out = f.append(c.out, request, bornMillis); c.signer != nil {
		shape, frame := &f.shapes[request%len(f.shapes)], c.out[start:]
		c.signer.text = f.fill(c.signer.text[:0], &shape.signed, request, bornMillis)
		c.signer.sign(frame[shape.header.signature:], frame[len(shape.header.bytes):])
	}
}

// fill adds a template that has a send's fields.
func (f *sendFrames) fill(dst []byte, header *template, request int, bornMillis int64) []byte {
	start, id := len(dst), uint64(request)
	if f.batch > 1 {
		id |= 1 << 63 // a batch has a unique key of its own
	}
	dst = header.append(dst, id)
	putDecimal(dst[start+header.born:][:len(bornBlank)], uint64(bornMillis))
	if f.content.due != nil {
		putDecimal(dst[start+header.due:][:len(dueBlank)], uint64(f.content.due(request)))
	}
	return dst
}

func (f *sendFrames) append(dst []byte, request int, bornMillis int64) []byte {
	shape, start := &f.shapes[request%len(f.shapes)], len(dst)
	dst = f.fill(dst, &shape.header, request, bornMillis)
	putDecimal(dst[start+shape.header.opaque:][:len(opaqueBlank)], uint64(firstOpaque+request))
	if f.batch == 1 {
		return append(dst, f.content.body(request)...)
	}
	for number := request * f.batch; number < (request+1)*f.batch; number++ {
		dst = append(append(dst, shape.itemHead...), f.content.body(number)...)
		dst = shape.itemTail.append(dst, uint64(number))
	}
	return dst
}

// pullHold is how long the Java push consumer lets a broker hold an empty pull.
const pullHold = 15 * time.Second

// pullFrames writes a push consumer's pulls. The opaque of a queue's pull is the queue's id plus 1.
type pullFrames struct {
	afterFlag, afterCommit, afterOffset string
	peek                                bool // commit nothing
}

func newPullFrames(t *topic, s subscription) *pullFrames {
	return &pullFrames{
		afterFlag:   fmt.Sprintf(`","suspendTimeoutMillis":"%d","commitOffset":"`, pullHold.Milliseconds()),
		afterCommit: fmt.Sprintf(`","bname":%s,"topic":%s,"queueOffset":"`, quote(t.brokerName), quote(t.name)),
		afterOffset: fmt.Sprintf(`","expressionType":"%s","subVersion":"%d","consumerGroup":%s`+javaFlags, s.language, s.version, quote(t.group)),
	}
}

// append adds a pull from offset that also commits all before it.
func (f *pullFrames) append(dst []byte, queue int, offset int64) []byte {
	const commits, mayBeHeld = 1, 2
	sysFlag, commit := int64(mayBeHeld), int64(-1)
	if offset > 0 && !f.peek {
		sysFlag, commit = mayBeHeld|commits, offset
	}
	start := len(dst)
	dst = binary.BigEndian.AppendUint64(dst, 0)
	dst = strconv.AppendInt(append(dst, `{"code":11,"extFields":{"queueId":"`...), int64(queue), 10)
	dst = strconv.AppendInt(append(dst, `","maxMsgBytes":"262144","maxMsgNums":"32","sysFlag":"`...), sysFlag, 10)
	dst = strconv.AppendInt(append(dst, f.afterFlag...), commit, 10)
	dst = strconv.AppendInt(append(dst, f.afterCommit...), offset, 10)
	dst = strconv.AppendInt(append(dst, f.afterOffset...), int64(queue+1), 10)
	dst = append(dst, javaTrailer...)
	putLengths(dst[start:], 0)
	return dst
}

// A subscription says which messages a group wants. Codes and tags are the insides of JSON arrays.
type subscription struct {
	language, expression, codes, tags string
	version                           int64
}

func (r *run) subscription() subscription {
	s := subscription{language: "TAG", expression: "*", version: unixMilli(0)}
	if r.content.sql {
		s.language, s.expression = "SQL92", sqlExpression
	} else if r.Load == Filtered {
		const tagHash = "2598919" // Java's hashCode of tag
		s.codes, s.expression, s.tags = tagHash, tag, `"`+tag+`"`
	}
	return s
}

// heartbeat is the body by which a push consumer subscribes to the topic.
func heartbeat(t *topic, member int, s subscription) []byte {
	return fmt.Appendf(nil, `{"clientID":"127.0.0.1@%s#%d","consumerDataSet":[{"consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",`+
		`"consumeType":"CONSUME_PASSIVELY","groupName":%s,"messageModel":"CLUSTERING","subscriptionDataSet":[{"classFilterMode":false,`+
		`"codeSet":[%s],"expressionType":"%s","subString":"%s","subVersion":%d,"tagsSet":[%s],"topic":%s}],"unitMode":false}],"producerDataSet":[]}`,
		t.name, member, quote(t.group), s.codes, s.language, s.expression, s.version, s.tags, quote(t.name))
}

// putLengths fills in the prefix of a frame that so far ends with its JSON header.
func putLengths(frame []byte, bodyBytes int) {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4+bodyBytes))
	binary.BigEndian.PutUint32(frame[4:], uint32(len(frame)-framePrefixBytes))
}

func putDecimal(dst []byte, n uint64) {
	for i := len(dst) - 1; i >= 0; i-- {
		dst[i], n = byte('0'+n%10), n/10
	}
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return quoted
}
