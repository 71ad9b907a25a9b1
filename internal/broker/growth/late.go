package growth

import (
	"cmp"
	"encoding/binary"

	"github.com/apogee/apogee/internal/message"
	"github.com/apogee/apogee/internal/store"
)

// A timer or a transaction can hold a message until after a cut. It then lands in the parent, though
// its key may have moved on, so the parent's cut follows it. Such a late cut is a row of Growths too:
//
//	topic id (4) | queue (4) → the offset after the message (8, little-endian)
const lateKeyBytes = 8

// Released is told, in the transaction, where a held message has arrived.
func (g *Service) Released(tx *store.Tx, held *message.Stored, at message.Position) {
	last, cut := g.lastCut[at.Queue.Topic]
	// A half message with a delay is held twice, and its queue was chosen before the first time.
	if !cut || at.Queue.Number() >= last.From || cmp.Or(held.PreparedOffset, held.LogOffset) >= last.CutBefore {
		return
	}
	end := at.QueueOffset + 1
	tx.Put(store.Growths, binary.BigEndian.AppendUint32(keyOf(at.Queue.Topic), at.Queue.Index), binary.LittleEndian.AppendUint64(nil, uint64(end)))
	// Readers see an entry's messages a moment before observers see its rows.
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lateCuts[at.Queue] = end
}

func (g *Service) observeLate(key, value []byte) {
	q := message.QueueID{Topic: message.TopicID(binary.BigEndian.Uint32(key)), Index: binary.BigEndian.Uint32(key[4:])}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(value) != 8 {
		delete(g.lateCuts, q)
	} else {
		g.lateCuts[q] = max(g.lateCuts[q], int64(binary.LittleEndian.Uint64(value)))
	}
}

func (g *Service) lateCut(q message.QueueID) int64 {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.lateCuts[q]
}
