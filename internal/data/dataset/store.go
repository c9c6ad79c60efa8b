package dataset

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	stdhash "hash"
	"hash/crc32"
	"io"
	"slices"

	"github.com/gofrs/flock"

	"github.com/shoal/shoal/internal/base/mapped"
)

const (
	entryBytes     = 40
	contentAt      = 16 // in an entry
	exampleAt      = 24
	trailerBytes   = 8
	maxFooterBytes = 16 << 20
)

var errDamaged = errors.New("its checksum or layout is wrong")

// A store holds tokenised rows, in the same little-endian form in a file and in memory:
//
//	words    of each row in turn; if the store is Noted, they follow the length of the row's note (4 bytes) and the note
//	index    for each row, its words' offset (8 bytes), its tokens and its labels (4 each) and a hash of its ids (8),
//	         and the rest of an example's size (4 each), which is zeros for a text; then the words' end, padded
//	footer   in JSON
//	trailer  the footer's length and the CRC-32 of everything before that (4 bytes each)
type store struct {
	footer
	memory *mapped.Region
	held   *flock.Flock // keeps a cache entry from being deleted
}

type footer struct {
	Rows      int
	Accounts  []Account // one for each source, with only what its records decide
	Parts     Parts
	Kind      Kind
	Columns   []string
	FromText  bool // some rows needed the tokenizer
	Noted     bool `json:",omitzero"` // rows have notes, which are empty for those that are not questions
	WordBytes int64
	Sum       string    // the SHA-256 of the rows, which checkpoints depend on
	Witnesses []witness // one for each source, if reading may have stopped early
}

// openStore checks all of a store, so that nothing read from it later can fail.
func openStore(memory *mapped.Region) (*store, error) {
	end := memory.Len() - trailerBytes
	if end < 0 {
		return nil, errDamaged
	}
	var trailer [trailerBytes]byte
	memory.Copy(trailer[:], end)
	length := int64(binary.LittleEndian.Uint32(trailer[:]))
	if length > min(end, maxFooterBytes) || checksum(memory, end) != binary.LittleEndian.Uint32(trailer[4:]) {
		return nil, errDamaged
	}
	text := make([]byte, length)
	memory.Copy(text, end-length)
	s := &store{memory: memory}
	if json.Unmarshal(text, &s.footer) != nil || !s.indexFits(end-length) {
		return nil, errDamaged
	}
	return s, nil
}

func checksum(memory *mapped.Region, end int64) (sum uint32) {
	buffer := make([]byte, min(end, 256<<10))
	for at := int64(0); at < end; at += int64(len(buffer)) {
		part := buffer[:min(int64(len(buffer)), end-at)]
		memory.Copy(part, at)
		sum = crc32.Update(sum, crc32.IEEETable, part)
	}
	return sum
}

// indexFits reports whether the index stops at end, and each entry describes a row within the words.
func (s *store) indexFits(end int64) bool {
	n := int64(s.Rows)
	if n < 0 || n > end || s.WordBytes < 0 || s.WordBytes != end-(n+1)*entryBytes {
		return false
	}
	counted := 0
	for _, a := range s.Accounts {
		counted += a.Kept.Rows
	}
	if counted != s.Rows {
		return false
	}
	for i := range s.Rows {
		start, stop, size := s.entry(i)
		if start < 0 || stop < start || stop > s.WordBytes {
			return false
		}
		one, words := int64(size.tokens)*wordBytes, stop-s.afterNote(start)-s.extraBytes(size)
		if words != one && words != 2*one || size.labels < 0 || (size.labels == 0) != (s.Kind == Prompts) ||
			size.labels >= size.tokens || size.top < 0 || size.top > MaxSequenceLen ||
			size.shared < 0 || size.shared >= size.first || size.first > size.tokens {
			return false
		}
	}
	return true
}

func (s *store) extraBytes(size size) int64 {
	return (int64(len(s.Columns)) + 2*int64(size.top)*int64(size.labels)) * wordBytes
}

func (s *store) entry(i int) (start, end int64, _ size) {
	var b [entryBytes + 8]byte
	s.memory.Copy(b[:], s.WordBytes+int64(i)*entryBytes)
	le := binary.LittleEndian
	at := func(offset int) int32 { return int32(le.Uint32(b[offset:])) }
	size := size{at(8), at(12), at(exampleAt), at(exampleAt + 4), at(exampleAt + 8), at(exampleAt + 12)}
	if size.first == 0 {
		size.first, size.firstLabels = size.tokens, size.labels
	}
	return int64(le.Uint64(b[:])), int64(le.Uint64(b[entryBytes:])), size
}

// afterNote returns where the words start, in a row that starts at an offset.
func (s *store) afterNote(start int64) int64 {
	if !s.Noted {
		return start
	}
	var length [wordBytes]byte
	s.memory.Copy(length[:], start)
	return start + wordBytes + int64(binary.LittleEndian.Uint32(length[:]))
}

func (s *store) noteBytes(i int) int64 {
	start, _, _ := s.entry(i)
	return max(s.afterNote(start)-start-wordBytes, 0)
}

func (s *store) note(i int) note {
	start, _, _ := s.entry(i)
	n := make(note, s.noteBytes(i))
	s.memory.Copy(n, start+wordBytes)
	return n
}

func (s *store) size(i int) size {
	_, _, size := s.entry(i)
	return size
}

// content returns the hash of row i's ids.
func (s *store) content(i int) uint64 {
	var b [8]byte
	s.memory.Copy(b[:], s.WordBytes+int64(i)*entryBytes+contentAt)
	return binary.LittleEndian.Uint64(b[:])
}

// read overwrites r with row i, reusing r's buffer.
func (s *store) read(r *row, i int) {
	start, end, size := s.entry(i)
	start = s.afterNote(start)
	all := slices.Grow(r.words[:0], int(end-start))[:end-start]
	s.memory.Copy(all, start)
	words := end - start - s.extraBytes(size)
	*r = row{size, all[:words], all[words:]}
}

// A storeWriter writes a store row by row, with the index put by in a spool until the words are done. Writing
// to memory cannot fail, so its errors are the cache's.
type storeWriter struct {
	footer
	out, index *bufio.Writer // each keeps its first error for later calls
	spool      io.Reader     // gives back what was written to index
	crc        stdhash.Hash32
	sum        stdhash.Hash
	entry      []byte
	noted      int64 // the bytes that notes have taken so far
}

func newStoreWriter(out, index io.Writer, spool io.Reader) *storeWriter {
	w := &storeWriter{spool: spool, index: bufio.NewWriter(index), crc: crc32.NewIEEE(), sum: sha256.New()}
	w.out = bufio.NewWriterSize(io.MultiWriter(out, w.crc), 256<<10)
	return w
}

func (w *storeWriter) add(d draft, words []byte) error {
	w.addEntry(d)
	w.addToSum(d, words)
	if w.Noted {
		_, _ = w.out.Write(binary.LittleEndian.AppendUint32(nil, uint32(len(d.note))))
		_, _ = w.out.Write(d.note)
		w.noted += wordBytes + int64(len(d.note))
		w.WordBytes += wordBytes + int64(len(d.note))
	}
	_, err := w.out.Write(words)
	w.Rows++
	w.WordBytes += int64(len(words))
	return asCacheError(err)
}

// addToSum goes by the entry that a row would have without notes, so that a run can be resumed with questions or without.
// Only the rewards of Prompts depend on a note.
func (w *storeWriter) addToSum(d draft, words []byte) {
	binary.LittleEndian.PutUint64(w.entry, uint64(w.WordBytes-w.noted))
	w.sum.Write(w.entry[:contentAt])
	if d.first > 0 {
		w.sum.Write(w.entry[exampleAt:])
	}
	w.sum.Write(words)
	if w.Kind == Prompts {
		w.sum.Write(d.note.content())
	}
}

func (w *storeWriter) addEntry(d draft) {
	le := binary.LittleEndian
	w.entry = le.AppendUint64(w.entry[:0], uint64(w.WordBytes))
	w.entry = le.AppendUint32(le.AppendUint32(w.entry, uint32(d.tokens)), uint32(d.labels))
	w.entry = le.AppendUint64(w.entry, d.content)
	for _, count := range []int32{d.shared, d.first, d.firstLabels, d.top} {
		w.entry = le.AppendUint32(w.entry, uint32(count))
	}
	_, _ = w.index.Write(w.entry)
}

func (w *storeWriter) finish() error {
	w.addEntry(draft{})
	w.Sum = hex.EncodeToString(w.sum.Sum(nil))
	text, err := json.Marshal(w.footer)
	if err := errors.Join(err, w.index.Flush()); err != nil {
		return err
	}
	if _, err := io.Copy(w.out, w.spool); err != nil {
		return err
	}
	_, _ = w.out.Write(text)
	_ = w.out.Flush() // so that the checksum is up to date
	le := binary.LittleEndian
	_, _ = w.out.Write(le.AppendUint32(le.AppendUint32(nil, uint32(len(text))), w.crc.Sum32()))
	return w.out.Flush()
}
