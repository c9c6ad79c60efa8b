package comm

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestPiecesCarryEverySegmentInFewMessages(t *testing.T) {
	length := rapid.OneOf(rapid.IntRange(0, 9), rapid.IntRange(0, smallSegment), rapid.IntRange(smallSegment-1, 40_000))
	rapid.Check(t, func(t *rapid.T) {
		lengths := rapid.SliceOfN(length, 0, 30).Draw(t, "lengths")
		bufferBytes := rapid.IntRange(smallSegment, 4*smallSegment).Draw(t, "buffer")
		want, source := filled(lengths, 1)
		got, target := strided(lengths)
		received, previous := appendPieces(nil, target, bufferBytes), bufferBytes
		for i, p := range appendPieces(nil, source, bufferBytes) {
			copy(received[i].direct, p.direct)
			if p.packed == nil {
				continue
			}
			if p.bytes > bufferBytes || previous+p.bytes <= bufferBytes {
				t.Fatalf("packed %d bytes after %d, in buffers of %d", p.bytes, previous, bufferBytes)
			}
			buffer := make([]byte, p.bytes)
			p.pack(buffer)
			received[i].unpack(buffer)
			previous = p.bytes
		}
		if !bytes.Equal(got, want) {
			t.Fatal("other bytes were delivered")
		}
	})
}

func TestALongErrorIsCutToFitANotice(t *testing.T) {
	text := strings.Repeat("stack ", maxNotice)
	data := notice{noticeHeader{Kind: noticeOutcome, Failed: true}, text}.encode()
	n, err := decodeNotice(data)
	if err != nil || len(data) != maxNotice || !n.Failed || n.text != text[:maxNotice-23] {
		t.Errorf("got %d bytes, header %+v, error %v", len(data), n.noticeHeader, err)
	}
}

func FuzzDecodeNotice(f *testing.F) {
	f.Add(notice{noticeHeader{Kind: noticeLeft, Sent: 4, Received: 5}, "text"}.encode())
	f.Add(slices.Repeat([]byte{1}, 40))
	f.Fuzz(func(t *testing.T, data []byte) {
		n, err := decodeNotice(data[:min(len(data), maxNotice)])
		if err != nil {
			return
		}
		if again, err := decodeNotice(n.encode()); err != nil || again != n {
			t.Errorf("%+v came back as %+v, %v", n, again, err)
		}
	})
}
