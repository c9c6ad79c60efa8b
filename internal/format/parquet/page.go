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

// pageBuffers are reused from one page of a column to the next.
type pageBuffers struct{ stored, plain []byte }

// read returns the page at offset as it is stored, and moves offset past it.
func (s *pageSource) read(offset *int64, b *pageBuffers) (*format.PageHeader, []byte, error) {
	header, length, err := s.readHeader(*offset, b)
	if err != nil {
		return nil, nil, err
	}
	*offset += int64(length)
	if err := s.readStored(*offset, int64(header.CompressedPageSize), b); err != nil {
		return nil, nil, err
	}
	*offset += int64(len(b.stored))
	if header.CRC != 0 && uint32(header.CRC) != crc32.ChecksumIEEE(b.stored) {
		return nil, nil, errDamaged
	}
	return header, b.stored, nil
}

// readHeader reads more and more until it has a whole header, whose length is recorded nowhere.
func (s *pageSource) readHeader(offset int64, b *pageBuffers) (*format.PageHeader, int, error) {
	for n := int64(256); ; n *= 16 {
		if err := s.readStored(offset, min(n, s.size-offset), b); err != nil {
			return nil, 0, err
		}
		var header format.PageHeader
		if length, err := decodeThrift(b.stored, &header); err == nil || n >= min(maxHeaderBytes, s.size-offset) {
			return &header, length, err
		}
	}
}

func (s *pageSource) readStored(offset, n int64, b *pageBuffers) (err error) {
	if offset < 0 || n < 0 || n > s.size-offset {
		return errDamaged
	}
	b.stored, err = s.allot(b.stored, n)
	if err == nil && n > 0 {
		_, err = s.file.ReadAt(b.stored, offset)
	}
	return err
}

// allot resizes a buffer, if the budget allows.
func (s *pageSource) allot(buffer []byte, n int64) ([]byte, error) {
	if n < 0 {
		return nil, errDamaged
	}
	s.budget -= n
	if s.budget < 0 {
		return nil, errors.New("the pages expand far more than real data does; if the file is genuine, " +
			"write it without compression")
	}
	return slices.Grow(buffer[:0], int(n))[:n], nil
}

// decompress returns the size bytes that body stands for.
func (s *pageSource) decompress(codec format.CompressionCodec, body []byte, size int64, b *pageBuffers) ([]byte, error) {
	if codec == format.Uncompressed || size == 0 && len(body) == 0 {
		return body, nil
	}
	var err error
	b.plain, err = s.allot(b.plain, size)
	if err != nil {
		return nil, err
	}
	var n int
	switch codec {
	case format.Snappy:
		n, err = snappy.DecodedLen(body)
		if n == len(b.plain) {
			_, err = snappy.Decode(b.plain, body)
		}
	case format.Zstd:
		n, err = s.unzstd(b.plain, body)
	case format.Lz4Raw:
		n, err = lz4.UncompressBlock(body, b.plain)
	case format.Brotli:
		n, err = io.ReadFull(brotli.NewReader(bytes.NewReader(body)), b.plain)
	case format.Gzip:
		var r io.Reader
		r, err = gzip.NewReader(bytes.NewReader(body))
		if err == nil {
			n, err = io.ReadFull(r, b.plain)
		}
	default:
		return nil, fmt.Errorf("%v compression is not supported; write the file with snappy or zstd", codec)
	}
	if err != nil || n != len(b.plain) {
		return nil, errDamaged
	}
	return b.plain, nil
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
