package loss

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sync"
)

// ReferenceFile is the name under which a checkpoint holds a [Reference]: little-endian, each answer's hash (8 bytes) and
// its float32 score, in the order of the hashes.
const ReferenceFile = "reference.bin"

// ReferenceBytes is the most memory that a [Reference] takes for an answer, with the copy that a checkpoint needs.
const ReferenceBytes = 64

// A Reference holds the log-probabilities of answers under the model as the run started. An answer goes by the hash of its
// document, so its score serves in any epoch, split or layout. The ranks of a process share one.
type Reference struct {
	mutex  sync.RWMutex
	scores map[uint64]float32
}

// A Scored is an answer with its log-probability.
type Scored struct {
	Answer uint64
	Score  float32
}

// Has reports whether an answer has a score.
func (r *Reference) Has(answer uint64) bool {
	_, found := r.find(answer)
	return found
}

// Score returns an answer's, or NaN, which no step would take for a sound loss.
func (r *Reference) Score(answer uint64) float32 {
	if score, found := r.find(answer); found {
		return score
	}
	return float32(math.NaN())
}

func (r *Reference) find(answer uint64) (score float32, found bool) {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	score, found = r.scores[answer]
	return score, found
}

// Add adds the answers that have no score yet.
func (r *Reference) Add(list []Scored) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.scores == nil {
		r.scores = map[uint64]float32{}
	}
	for _, s := range list {
		if _, found := r.scores[s.Answer]; !found {
			r.scores[s.Answer] = s.Score
		}
	}
}

// Encode returns the content of a ReferenceFile.
func (r *Reference) Encode() []byte {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	list := make([]Scored, 0, len(r.scores))
	for answer, score := range r.scores {
		list = append(list, Scored{answer, score})
	}
	slices.SortFunc(list, func(a, b Scored) int { return cmp.Compare(a.Answer, b.Answer) })
	return EncodeScores(list)
}

// EncodeScores lays out scores as a ReferenceFile does.
func EncodeScores(list []Scored) []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, list) // the type has a fixed size
	return encoded
}

// DecodeScores undoes EncodeScores.
func DecodeScores(encoded []byte) ([]Scored, error) {
	size := binary.Size(Scored{})
	if len(encoded)%size != 0 {
		return nil, errors.New("it ends within a score")
	}
	list := make([]Scored, len(encoded)/size)
	_, err := binary.Decode(encoded, binary.LittleEndian, list)
	return list, err
}
