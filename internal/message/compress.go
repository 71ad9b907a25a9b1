package message

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// MaxInflatedBytes bounds a compressed body once it is inflated.
const MaxInflatedBytes = 64 << 20

// The bits of a sys flag that say how a body is compressed. Old clients leave zlib unnamed.
const (
	compressedFlag = 1
	codecMask      = 7 << 8
)

// The sys flags of compressed bodies.
const (
	LZ4  = compressedFlag | 1<<8
	Zstd = compressedFlag | 2<<8
	Zlib = compressedFlag | 3<<8
)

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// A compressor's tables cost more to make than a small body does to compress.
var compressors = map[int32]*sync.Pool{
	LZ4: {New: func() any {
		w := lz4.NewWriter(nil)
		_ = w.Apply(lz4.BlockSizeOption(lz4.Block64Kb)) // the option is valid
		return w
	}},
	Zstd: {New: func() any {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)) // likewise
		return w
	}},
	Zlib: {New: func() any { return zlib.NewWriter(nil) }},
}

// Deflate compresses a body for one of those flags.
func Deflate(body []byte, sysFlag int32) ([]byte, error) {
	w, _ := compressors[sysFlag].Get().(compressor)
	defer compressors[sysFlag].Put(w)
	var out bytes.Buffer
	w.Reset(&out)
	_, err := w.Write(body)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

// Inflate returns a body as its producer had it.
func Inflate(body []byte, sysFlag int32) ([]byte, error) {
	if sysFlag&compressedFlag == 0 {
		return body, nil
	}
	switch source := bytes.NewReader(body); sysFlag & (codecMask | compressedFlag) {
	case LZ4:
		return readAll(lz4.NewReader(source), nil)
	case Zstd:
		r, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxInflatedBytes))
		if err == nil {
			defer r.Close()
		}
		return readAll(r, err)
	default:
		return readAll(zlib.NewReader(source))
	}
}

func readAll(r io.Reader, err error) (plain []byte, _ error) {
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(r, MaxInflatedBytes+1))
	}
	if err != nil {
		return nil, fmt.Errorf("the body is marked as compressed, and cannot be inflated: %w", err)
	} else if len(plain) > MaxInflatedBytes {
		return nil, fmt.Errorf("the body inflates to over %d bytes, which is the limit; split it", MaxInflatedBytes)
	}
	return plain, nil
}

// AsZlib returns a compressed body, and its sys flag, in the one form that every classic client
// reads. RocketMQ 5's SDKs call both gzip and zlib "GZIP".
func AsZlib(body []byte) (_ []byte, sysFlag int32, err error) {
	r, err := gzip.NewReader(bytes.NewReader(body))
	if errors.Is(err, gzip.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) {
		_, err = Inflate(body, Zlib)
		return body, Zlib, err
	}
	plain, err := readAll(r, err)
	if err != nil {
		return nil, 0, err
	}
	body, err = Deflate(plain, Zlib)
	return body, Zlib, err
}
