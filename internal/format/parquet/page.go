package parquet

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

const maxHeaderBytes = 16 << 20

// A pageSource reads and decompresses the pages of all columns.
type pageSource struct {
	file   io.ReaderAt
	size   int64
	budget int64 // the bytes that may still be read or decompressed
	zstd   *zstd.Decoder
}

// read puts the page at offset into stored, still compressed, and moves offset past it.
func (s *pageSource) read(offset *int64, stored *[]byte) *format.PageHeader {
	header, length := s.readHeader(*offset, stored)
	s.readAt(*offset+int64(length), int64(header.CompressedPageSize), stored)
	*offset += int64(length + len(*stored))
	expect(header.CRC == 0 || uint32(header.CRC) == crc32.ChecksumIEEE(*stored))
	return header
}

// readHeader reads more and more until it has a whole header, whose length is recorded nowhere.
func (s *pageSource) readHeader(offset int64, buffer *[]byte) (*format.PageHeader, int) {
	for n := int64(256); ; n *= 16 {
		s.readAt(offset, min(n, s.size-offset), buffer)
		var header format.PageHeader
		if length, err := decodeThrift(*buffer, &header); err == nil {
			return &header, length
		}
		expect(n < min(maxHeaderBytes, s.size-offset))
	}
}

func (s *pageSource) readAt(offset, n int64, buffer *[]byte) {
	expect(offset >= 0 && n <= s.size-offset)
	if _, err := s.file.ReadAt(s.resize(buffer, n), offset); err != nil && n > 0 {
		fail(err)
	}
}

// resize gives a buffer a length, if the budget allows, and returns it.
func (s *pageSource) resize(buffer *[]byte, n int64) []byte {
	expect(n >= 0)
	s.budget -= n
	if s.budget < 0 {
		fail(errors.New("the pages expand far more than real data does when they are decompressed; " +
			"if you trust the file, write it without compression"))
	}
	*buffer = slices.Grow((*buffer)[:0], int(n))[:n]
	return *buffer
}

// decompress returns the size bytes that body stands for.
func (s *pageSource) decompress(codec format.CompressionCodec, body []byte, size int64, buffer *[]byte) []byte {
	if codec == format.Uncompressed {
		return body
	}
	if size == 0 { // The LZ4 decoder would write through the empty buffer.
		return nil
	}
	plain := s.resize(buffer, size)
	var err error
	var n int
	switch codec {
	case format.Snappy:
		n, err = snappy.DecodedLen(body)
		if n == len(plain) {
			_, err = snappy.Decode(plain, body)
		}
	case format.Zstd:
		n, err = s.unzstd(plain, body)
	case format.Lz4Raw:
		n, err = lz4.UncompressBlock(body, plain)
	case format.Brotli:
		n, err = io.ReadFull(brotli.NewReader(bytes.NewReader(body)), plain)
	case format.Gzip:
		var r io.Reader
		r, err = gzip.NewReader(bytes.NewReader(body))
		if err == nil {
			n, err = io.ReadFull(r, plain)
		}
	default:
		fail(fmt.Errorf("%v compression is not supported; write the file with snappy or zstd", codec))
	}
	expect(err == nil && n == len(plain))
	return plain
}

func (s *pageSource) unzstd(dst, src []byte) (n int, err error) {
	if s.zstd == nil {
		s.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return 0, err
		}
	}
	plain, err := s.zstd.DecodeAll(src, dst[:0:len(dst)])
	return copy(dst, plain), err
}
