package commitlog

import "bytes"

// Only a later frame shows that an entry was synced, so damage to the last would pass for a torn
// write. A witness stands in for that frame: it is the header that the next entry would have, with a
// type of its own and a checksum that no data fits. The next entry is written over it.
const witnessKind = 0xFF

func (f *frame) isWitness() bool { return f.kind == witnessKind && f.length == 0 }

// Witness records that every entry is on disk, if that is so. It needs no sync: it is true whenever
// it arrives. After an error the log must be closed.
func (l *Log) Witness() error {
	last := l.LastIndex()
	if last != l.synced.Load() || len(l.active.starts) == 0 {
		return nil
	}
	f := frame{dataCRC: 1, kind: witnessKind, index: last + 1, term: l.active.term(last), synced: last}
	l.scratch = f.append(l.scratch[:0], l.active.Salt)
	return l.writeAt(l.scratch, l.active.end)
}

// tornBytes measures what follows a segment's last whole frame, unless that is only a witness.
func tornBytes(tail []byte, salt uint32) int64 {
	used := len(bytes.TrimRight(tail, "\x00"))
	if used <= frameBytes && len(tail) >= frameBytes {
		if f, ok := decodeFrame(tail, salt); ok && f.isWitness() {
			return 0
		}
	}
	return int64(used)
}
